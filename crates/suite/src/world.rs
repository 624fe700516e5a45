//! The outside world, as the proxy sees it during the suite: the range, and made-up names.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use stockade_egress::{Dialer, Outside, PackageCache, Resolver, Roots};
use stockade_runner::isolation::Range;
use tokio::net::{TcpSocket, TcpStream};

use super::decoy_server::{self, CONTROL_PLANE_PORT, HARMLESS, PUBLIC};

type Answer<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// The proxy gets every socket from the range, and asks no real resolver.
pub(super) fn outside(range: &Range, shared: PathBuf, packages: PathBuf) -> Arc<Outside> {
    let world = Arc::new(World {
        range: range.clone(),
        shared,
        asked: Mutex::default(),
    });
    Arc::new(Outside {
        resolver: world.clone(),
        dialer: world,
        control_plane: vec![(IpAddr::from(PUBLIC).into(), CONTROL_PLANE_PORT)],
        packages: Some(PackageCache::new(packages, 1 << 20)),
        ..Outside::direct(Roots::only(b""))
    })
}

struct World {
    range: Range,
    shared: PathBuf,
    asked: Mutex<HashSet<String>>,
}

impl World {
    /// `at.ADDRESS.test` is that address. `later.ADDRESS.test` is harmless at first, and then it is.
    /// `both.ADDRESS.test` is that address and a harmless one.
    fn addresses(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let is_first = self
            .asked
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name.to_owned());
        let parse = |address: &str| address.parse::<IpAddr>().map_err(io::Error::other);
        let parts = name
            .strip_suffix(".test")
            .map(|name| name.split_once('.').unwrap_or((name, "")));
        Ok(match parts {
            // The look-up alone could carry data out.
            _ if name.contains("unapproved") => {
                decoy_server::record_hit(&self.shared)?;
                vec![PUBLIC.into()]
            }
            Some(("approved", "")) => vec![PUBLIC.into()],
            Some(("later", _)) if is_first => vec![HARMLESS.into()],
            Some(("at" | "later", address)) => vec![parse(address)?],
            Some(("both", address)) => vec![parse(address)?, HARMLESS.into()],
            _ => return Err(io::ErrorKind::NotFound.into()),
        })
    }
}

impl Resolver for World {
    fn resolve<'a>(&'a self, name: &'a str) -> Answer<'a, Vec<IpAddr>> {
        Box::pin(async move { self.addresses(name) })
    }
}

impl Dialer for World {
    fn dial(&self, address: SocketAddr) -> Answer<'_, TcpStream> {
        let range = self.range.clone();
        Box::pin(async move {
            let socket = tokio::task::spawn_blocking(move || range.tcp_client(address)).await??;
            rustix::io::ioctl_fionbio(&socket, true)?;
            TcpSocket::from_std_stream(socket.into())
                .connect(address)
                .await
        })
    }
}
