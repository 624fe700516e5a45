//! An API for E2B's SDKs, as a translation onto [`stockade_client::Backend`].
//!
//! In front of a fleet it has no credential of its own: it acts with a request's API key, or with the
//! token for one sandbox that such a key has made. What E2B knows of a sandbox and Stockade does
//! not, such as its metadata, is in a folder of records that all instances share.
//!
//! | Address | Credential | Modules |
//! |---|---|---|
//! | The API | An API key | `api`, `wish`, `lifecycle`, `lists` |
//! | A sandbox's port 49983 | Its access token | `process`, `entries`, `content`, `watch` |
//! | Its port 49999 | The same | `code` |
//! | Its other ports | The same, unless they are public | `ports` |

mod access;
mod api;
mod code;
mod content;
mod entries;
mod gateway;
mod intake;
mod lifecycle;
mod listen;
mod lists;
mod ports;
mod process;
mod records;
mod refusal;
mod route;
mod rpc;
mod sandbox;
mod watch;
mod wish;

use std::net::SocketAddr;
use std::sync::Arc;

use stockade_client::{Context, Error};
use tokio::net::TcpListener;

use self::gateway::Gateway;
pub use self::gateway::{Place, Settings};

/// Serves until the future is dropped. `ready` gets the `export` lines that lead an SDK here.
pub async fn serve(
    place: Place,
    settings: Settings,
    ready: impl FnOnce(&str),
) -> Result<(), Error> {
    let tls = listen::tls(&settings)?;
    let listening = format!("cannot listen on {}", settings.listen);
    let listener = TcpListener::bind(settings.listen).await;
    let listener = listener.context(&listening)?;
    let address = listener.local_addr().context(&listening)?;
    let gateway = Arc::new(Gateway::new(place, settings)?);
    ready(&exports(&gateway, address));
    tokio::join!(
        listen::accept(&gateway, listener, tls),
        lifecycle::keep_time(&gateway)
    );
    Ok(())
}

fn exports(gateway: &Gateway, address: SocketAddr) -> String {
    let scheme = match gateway.settings.tls {
        Some(_) => "https",
        None => "http",
    };
    let mut lines = match &gateway.settings.domain {
        Some(domain) => vec![format!("export E2B_DOMAIN={domain}")],
        None => Vec::from(
            ["API", "SANDBOX"].map(|name| format!("export E2B_{name}_URL={scheme}://{address}")),
        ),
    };
    lines.push(match &gateway.key {
        Some(key) => format!("export E2B_API_KEY={key}"),
        None => r#"export E2B_API_KEY="e2b_${STOCKADE_TOKEN#stockade_}""#.to_owned(),
    });
    lines.join("\n")
}
