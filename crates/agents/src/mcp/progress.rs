//! Tells a client that its call is still under way. Many give up on one that is silent for a minute.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;

const INTERVAL: Duration = Duration::from_secs(2);

/// Reports the seconds that have passed, if the client has asked for progress.
pub(super) async fn report(context: &RequestContext<RoleServer>) -> Infallible {
    let started = Instant::now();
    if let Some(token) = context.meta.get_progress_token() {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let seconds = started.elapsed().as_secs();
            let progress = ProgressNotificationParam::new(token.clone(), seconds as f64)
                .with_message(format!("running for {seconds} s"));
            context.peer.notify_progress(progress).await.ok();
        }
    }
    std::future::pending().await
}
