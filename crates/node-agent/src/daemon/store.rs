//! The node's sled store: a few JSON documents, each on disk before it is acted on.

use std::{io::ErrorKind, path::Path};

use serde::{Serialize, de::DeserializeOwned};
use stockade_durable::{Map, Sizes};
use stockade_protocol::{Code, Problem};
use tokio::{sync::SetOnce, task::block_in_place};

use super::{
    disk,
    error::{Context, Result},
    privileges::AGENT_HOME,
};

const FORMAT: u32 = 1;
/// It is seldom written to, so it takes no space ahead.
const SIZES: Sizes = Sizes {
    journal: 512 << 10,
    ahead: 0,
};

pub(super) struct Store {
    map: Map,
    failure: SetOnce<Problem>,
}

impl Store {
    pub(super) async fn open() -> Result<Self> {
        block_in_place(disk::make_room_to_start).context("cannot make room in the data folder")?;
        let path = Path::new(AGENT_HOME).join(disk::STORE);
        let map = block_in_place(|| Map::open(&path, SIZES)).map_err(|error| {
            let hint = match error.kind() {
                ErrorKind::InvalidData => "enrol the node again, with a new data folder",
                _ => "one node at a time can use a data folder, and its disk needs free space",
            };
            Code::Unavailable
                .problem(format_args!("cannot open the node's store: {error}"))
                .hint(hint)
        })?;
        let store = Self {
            map,
            failure: SetOnce::new(),
        };
        disk::keep_ballast();
        match store.get_or_insert("format", || Ok(FORMAT))? {
            FORMAT => Ok(store),
            format => Err(Code::Invalid
                .problem(format_args!(
                    "the node's store has format {format}, and this release reads format {FORMAT}"
                ))
                .hint("use the release that wrote it, or a later one")),
        }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let reading = format!("cannot read `{key}` from the node's store");
        let stored = self.map.get(key).context(&reading)?;
        stored
            .map(|json| serde_json::from_str(&json).context(&reading))
            .transpose()
    }

    pub(super) fn get_or_insert<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.get(key)?.map_or_else(
            || make().and_then(|value| self.put(key, &value).map(|()| value)),
            Ok,
        )
    }

    /// Blocks until the document is on disk.
    pub(super) fn put(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).context("cannot encode a document")?;
        let mut group = self.map.begin();
        group.set(key.to_owned(), Some(json));
        group.commit(true).map_err(|error| {
            let hint = "free space on its disk, then start the node again";
            let failure = Code::Unavailable
                .problem(format_args!("cannot write to the node's store: {error}"))
                .hint(hint);
            self.failure.set(failure.clone()).ok();
            failure
        })
    }

    /// Waits for a write to fail. After that only reopening the store mends it.
    pub(super) async fn failed(&self) -> Problem {
        self.failure.wait().await.clone()
    }
}
