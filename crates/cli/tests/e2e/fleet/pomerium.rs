//! Behind a stand-in for Pomerium, which adds a short assertion and passes `Authorization` on.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;

use serde_json::json;

use super::identity::Provider;
use super::rig::{Caller, Fleet};
use crate::harness::{Finish, Ran, wait_until};

const SERVICE_ACCOUNT: &str = "Pomerium-decoy";
/// In place of this, the stand-in sends the JWT as a bearer token, as if it were the caller's own.
const OWN_JWT: &str = "own-jwt";

/// With the 30 s that the server allows for clocks, it is good for about four seconds.
fn brief_jwt(provider: &Provider) -> String {
    let now = jiff::Timestamp::now().as_second();
    provider.es256(json!({"sub": "robot", "iat": now, "exp": now - 26}))
}

fn stand_in(provider: Arc<Provider>, server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let (provider, server) = (Arc::clone(&provider), server.clone());
            std::thread::spawn(move || pass_on(&provider, caller, &server));
        }
    });
    url
}

/// Serves one request, with both bodies streamed.
fn pass_on(provider: &Provider, mut caller: TcpStream, server: &str) -> io::Result<()> {
    let mut request = BufReader::new(caller.try_clone()?);
    let lines = (&mut request).lines().map_while(Result::ok);
    let lines = lines.take_while(|line| !line.is_empty());
    let (head, jwt) = (
        String::from_iter(lines.map(|it| it + "\r\n")),
        brief_jwt(provider),
    );
    let (head, mut server) = (head.replace(OWN_JWT, &jwt), TcpStream::connect(server)?);
    let added = format!("x-pomerium-jwt-assertion: {jwt}\r\nconnection: close\r\n\r\n");
    server.write_all((head + &added).as_bytes())?;
    let mut upstream = server.try_clone()?;
    std::thread::spawn(move || io::copy(&mut request, &mut upstream));
    io::copy(&mut server, &mut caller)?;
    caller.shutdown(Shutdown::Both)
}

/// Sends a task a line, and says whether it came back.
fn echoes(task: &mut Child) -> bool {
    let mut line = String::new();
    drop(writeln!(task.stdin.as_mut().unwrap(), "ping"));
    let mut output = BufReader::new(task.stdout.as_mut().unwrap());
    output.read_line(&mut line).unwrap();
    line == "ping\n"
}

#[test]
fn a_service_account_gets_in_and_its_input_outlasts_the_assertion() {
    let provider = Arc::new(Provider::start());
    let fleet = Fleet::start(&["--issuers", &provider.files.path("issuers.toml")]);
    let (_node, direct) = (fleet.add_node("a", &[]), &fleet.admin.server);
    let proxy = &stand_in(Arc::clone(&provider), fleet.address.clone());
    let caller = |server: &str, token: &str| -> Caller {
        let mut caller = fleet.admin.clone();
        (caller.server, caller.token) = (server.into(), token.into());
        caller
    };
    let name = |token: &str| caller(proxy, token).json(&["whoami"])["name"].clone();
    assert_eq!(name(SERVICE_ACCOUNT), "corp:robot");
    assert_eq!(name(&fleet.admin.token), "admin");
    let guess = caller(proxy, "stockade_guess").call(&["whoami"]);
    guess.fails(125, &["unknown"]);
    let unproxied = caller(direct, SERVICE_ACCOUNT).call(&["whoami"]);
    unproxied.fails(125, &["pass_identity_headers"]);

    let [mut asserted, mut own] = [SERVICE_ACCOUNT, OWN_JWT].map(|token| {
        let mut command = caller(proxy, token).bash(&[], "echo started; cat");
        let mut task = command.stdin(Stdio::piped()).start().0;
        assert!(echoes(&mut task));
        task
    });
    let later = caller(direct, &brief_jwt(&provider));
    wait_until("the tasks' JWTs have expired", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        later.call(&["whoami"]).stderr.contains("has expired")
    });
    assert!(echoes(&mut asserted));
    assert!(!echoes(&mut own));
    Ran::from(own.wait_with_output().unwrap()).fails(125, &[]);

    fleet.admin.call(&["token", "revoke", "corp:robot"]).ok();
    wait_until("the input is cut", || !echoes(&mut asserted));
    Ran::from(asserted.wait_with_output().unwrap()).fails(125, &[]);
}
