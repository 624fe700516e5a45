//! A protocol that is not HTTP, from a client that knows no proxy: `psql` and a real PostgreSQL.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::world::World;
use crate::harness::{Finish, is_root, set_mode, wait_until};

const NOBODY: u32 = 65534;

struct Postgres(Child);

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGQUIT);
        let _ = self.0.wait();
    }
}

fn program(bin: &Path, name: &str) -> Command {
    let mut command = Command::new(bin.join(name));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/");
    command
}

#[test]
fn psql() {
    let world = World::start();
    let bin = std::fs::read_dir("/usr/lib/postgresql")
        .unwrap()
        .flatten()
        .map(|version| version.path())
        .max()
        .unwrap()
        .join("bin");
    set_mode(world.files.folder("postgres"), 0o777);
    let data = world.files.path("postgres/data");
    program(&bin, "initdb")
        .args(["-D", &data, "-U", "test", "-A", "trust", "--no-sync"])
        .finish()
        .ok();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
        .to_string();
    let mut server = program(&bin, "postgres");
    server
        .args(["-D", &data, "-h", "127.0.0.1", "-p", &port, "-k", ""])
        .stderr(Stdio::null());
    let _server = Postgres(server.spawn().unwrap());
    wait_until("PostgreSQL answers", || {
        program(&bin, "pg_isready")
            .args(["-h", "127.0.0.1", "-p", &port])
            .finish()
            .code
            == 0
    });

    let query = |host| {
        format!(
            "{}/psql -h {host} -p {port} -U test postgres -Atc 'select 6 * 7'",
            bin.display()
        )
    };
    let by_name = format!(
        r#"permit (principal, action in [Action::"connect", Action::"reachPrivate"], resource == Host::"api.test")
           when {{ context.port == {port} }};"#
    );
    assert_eq!(world.run(&by_name, &[], &query("api.test")).ok(), "42");
    world
        .run(&by_name, &[], &query("other.test"))
        .fails(2, &["connect other.test is denied"]);
    world
        .run(&by_name, &[], &query("localhost"))
        .fails(2, &["Connection refused"]);
    assert_eq!(
        world
            .run(
                "",
                &["--allow-host", &format!("localhost:{port}")],
                &query("localhost")
            )
            .ok(),
        "42"
    );
}
