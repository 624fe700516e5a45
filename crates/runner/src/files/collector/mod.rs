//! The collector: reads what a task left behind, inside a sandbox of its own.
//!
//! It gets [`Orders`] on standard input and answers with a series of [`Report`]s. It decides
//! nothing: the runner asks Cedar, and sends each file to the caller or to the quarantine.

mod changes;
mod ignored;
mod layers;
mod messages;
mod outputs;
mod patch;
mod reporting;
mod walk;

use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::Mode;
use stockade_protocol::transfer::Folder;
use stockade_scan::{Scanner, Secrets};

use self::layers::Layers;
pub(super) use self::messages::{Item, Orders, Report};
use self::reporting::Collector;
use super::baseline;
use crate::isolation::{Call, Folders};

/// The collector's name among the built-ins.
pub(crate) const NAME: &str = "collect";

/// The built-in.
pub(crate) fn main(call: Call) -> i32 {
    let run = || -> io::Result<()> {
        // The task may still be running. This builds the scanner's tables meanwhile.
        Scanner::new(&Secrets::default()).scan(b"name", false, io::Cursor::new("text"));
        let orders: Orders = serde_json::from_reader(io::stdin().lock())?;
        let scanner = Scanner::new(&Secrets::new(orders.secrets.iter().cloned()));
        let agent =
            BufWriter::with_capacity(64 << 10, io::stdout().as_fd().try_clone_to_owned()?.into());
        let mut collector = Collector {
            orders,
            scanner,
            agent,
        };
        let folders = Folders::from_descriptors(call.descriptors).ok_or(io::ErrorKind::NotFound)?;
        let last = collector
            .collect(folders)
            .map_or_else(|error| Report::Failed(error.to_string()), |()| Report::Done);
        collector.report(last)?;
        collector.agent.flush()
    };
    i32::from(run().is_err())
}

impl Collector {
    fn collect(
        &mut self,
        Folders {
            output,
            workspace,
            original,
            added,
            inputs,
        }: Folders,
    ) -> io::Result<()> {
        // The task may have taken its own rights away, and the collector is the same user.
        let open = |descriptor| {
            rustix::fs::fchmod(&descriptor, Mode::RWXU).map(|()| Folder::from(descriptor))
        };
        let live = self.orders.live;
        if let Some(original) = original.filter(|_| self.orders.patch) {
            let workspace = if live {
                workspace.into()
            } else {
                open(workspace)?
            };
            let added = added.map(Folder::from);
            let under_uploads = |lower: Option<OwnedFd>| {
                let uploads = added
                    .iter()
                    .flat_map(|added| added.child(baseline::FILES.as_ref()));
                Layers(uploads.chain(lower.map(Folder::from)).collect())
            };
            let inputs = inputs.map_or_else(|| original.try_clone(), Ok)?;
            let callers = under_uploads(Some(inputs).filter(|_| !self.orders.inputs_are_writable));
            let (original, workspace) = (under_uploads(Some(original)), Layers(vec![workspace]));
            changes::collect(self, &original, &callers, &workspace)?;
            self.report(Report::PatchDone)?;
        }
        if live {
            return Ok(());
        }
        outputs::collect(self, &open(output)?)
    }
}
