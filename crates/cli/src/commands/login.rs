//! `stockade login`, `logout` and `whoami`.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    process::{Command, ExitCode, Stdio},
    sync::Arc,
    time::Duration,
};

use axum::{Router, extract::RawQuery, http::StatusCode, routing::get};
use miette::{Context, IntoDiagnostic, miette};
use serde_json::json;
use stockade_client::{Client, ClientSettings, SignIn, wire::Role};
use stockade_scan::printable;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::TcpListener,
    sync::mpsc,
};

use crate::{
    desktop, print,
    remote::{Format, block_on, with_client},
};

const PATIENCE: Duration = Duration::from_secs(600);
/// For all that is typed while a sign-in waits.
const MAX_PASTED_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct Login {
    #[command(flatten)]
    server: Server,
    /// The identity provider, if the server has several
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The port of 127.0.0.1 that the browser comes back to [default: any]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

// A doc comment here would replace the help of each command.
#[derive(clap::Args)]
pub(crate) struct Server {
    /// The control plane
    #[arg(value_name = "URL", env = "STOCKADE_SERVER", hide_env_values = true)]
    url: String,
    #[command(flatten)]
    format: Format,
}

impl Server {
    fn client(&self) -> miette::Result<Client> {
        Ok(Client::new(&ClientSettings {
            server: self.url.clone(),
            token: String::new(),
            ca: variable("STOCKADE_CA").map(PathBuf::from),
        })?)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn login(args: &Login) -> miette::Result<ExitCode> {
    let Server { url, format } = &args.server;
    let caller = block_on(sign_in(&args.server.client()?, args))??;
    if variable("STOCKADE_TOKEN").is_some() {
        print::message("STOCKADE_TOKEN counts before this login; unset it");
    }
    if variable("STOCKADE_SERVER").as_ref() != Some(url) {
        print::message(format_args!("to use it, set STOCKADE_SERVER to {url}"));
    }
    let line = format!("signed in to {url} as {caller}");
    format.value(&json!({"server": url, "caller": caller}), line)
}

async fn sign_in(client: &Client, args: &Login) -> miette::Result<String> {
    let provider = choose(client.providers().await?, args.provider.clone())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port.unwrap_or(0))).await;
    let listener = (listener.into_diagnostic()).context("cannot listen for the browser")?;
    let address = listener.local_addr().into_diagnostic()?;
    let redirect_uri = format!("http://{address}/callback");
    let sign_in = Arc::new(client.begin_sign_in(&provider, &redirect_uri).await?);
    print::hinted(
        format_args!("to sign in, open this address:\n{}", sign_in.url()),
        ["if the browser is on another host, paste here the address at which it ends"],
    );
    if !args.no_browser {
        let mut opener = variable("BROWSER").map_or_else(desktop::browser, Command::new);
        opener.arg(sign_in.url()).stdin(Stdio::null());
        // The address has been printed, so a host without a browser is no error.
        drop(opener.stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    }
    let query = tokio::select! {
        query = await_redirect(listener, Arc::clone(&sign_in)) => query,
        Some(query) = await_paste(&sign_in) => Some(query),
        () = tokio::time::sleep(PATIENCE) => None,
    };
    let minutes = PATIENCE.as_secs() / 60;
    let query = query.ok_or_else(|| miette!("nobody signed in within {minutes} minutes"))?;
    Ok(client.finish_sign_in(&sign_in, &query).await?)
}

fn choose(mut providers: Vec<String>, wanted: Option<String>) -> miette::Result<String> {
    match (wanted, providers.len()) {
        (_, 0) => Err(miette!(
            help = "set STOCKADE_TOKEN, or add `sign_in` to the server's issuers file",
            "this server has no identity provider to sign in with"
        )),
        (Some(name), _) if providers.contains(&name) => Ok(name),
        (None, 1) => Ok(providers.remove(0)),
        _ => Err(miette!(
            "choose one of these with --provider: {}",
            providers.join(", ")
        )),
    }
}

/// The query with which the provider sends the browser back.
async fn await_redirect(listener: TcpListener, sign_in: Arc<SignIn>) -> Option<String> {
    let (sender, mut queries) = mpsc::channel(1);
    let callback = move |RawQuery(query): RawQuery| {
        let query = query.filter(|query| sign_in.is_answered_by(query));
        std::future::ready(match query.map(|query| sender.try_send(query)) {
            Some(_) => (
                StatusCode::OK,
                "Stockade has the answer. See your terminal.",
            ),
            None => (StatusCode::BAD_REQUEST, "This is from another sign-in."),
        })
    };
    let router = Router::new().route("/callback", get(callback));
    tokio::spawn(axum::serve(listener, router).into_future());
    queries.recv().await
}

/// The same from standard input, or `None` at its end.
async fn await_paste(sign_in: &SignIn) -> Option<String> {
    if desktop::is_background_job() {
        return None;
    }
    let mut lines = BufReader::new(tokio::io::stdin().take(MAX_PASTED_BYTES)).lines();
    loop {
        let line = lines.next_line().await.ok()??;
        match line.trim().split_once("/callback?") {
            Some((_, query)) if sign_in.is_answered_by(query) => return Some(query.into()),
            _ => print::message("that is not the address at which this sign-in ends"),
        }
    }
}

pub(crate) fn logout(server: &Server) -> miette::Result<ExitCode> {
    let url = &server.url;
    server
        .format
        .done(match block_on(server.client()?.sign_out())?? {
            true => format!("signed out of {url}"),
            false => format!("there is no login for {url}"),
        })
}

pub(crate) fn whoami(format: Format) -> miette::Result<ExitCode> {
    with_client(async |client| {
        let identity = client.identity().await?;
        format.value(&identity, &identity.principal.name)?;
        let roles = Vec::from_iter(identity.principal.roles.iter().map(Role::to_string));
        for (title, names) in [
            ("roles", &roles),
            ("groups", &identity.principal.groups),
            ("author of", &identity.author_of),
            ("viewer of", &identity.viewer_of),
        ] {
            if !format.json && !names.is_empty() {
                print::text(printable(format!("{title}: {}", names.join(", "))))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
