//! Each URL goes to the real `psql` and to Stockade.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, process::Command};

use super::*;

const WHO: &str = "SELECT concat_ws(' ', current_user, current_database(), ssl, version, client_dn, \
                   inet_client_addr() IS NULL, current_setting('work_mem')) \
                   FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// Certificates, most of them made as PostgreSQL's manual says.
const CERTIFICATES: &str = r#"
umask 077
request() { openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout $1.key -subj /CN=$2 $3 $4 $5; }
sign() { request $1 $2 | openssl x509 -req -CA ca.crt -CAkey ca.key -out $1.crt $3 $4; }
request ca root -x509 >ca.crt
request self db.test -x509 >self.crt
request other db.test -x509 >other.crt
echo subjectAltName=DNS:db.test >names
sign modern unused.test -extfile names
sign old db.test
sign expired db.test -days -1
sign client holder
openssl pkey -in client.key -aes256 -passout pass:hunter2 -out locked.key
printf '[ca]\ndefault_ca=c\n[c]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=1\n' >ca.cnf
touch index; echo 01 >number
ca() { openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key "$@"; }
ca -gencrl -out empty.crl; ca -revoke modern.crt; ca -gencrl -out revoked.crl
"#;

const RULES: &str = "local all all trust
hostssl all holder all cert
hostssl all secure all trust
hostnossl all plain all trust
host all ann all scram-sha-256
host all test all trust
";

struct Rig {
    database: TestDatabase,
    address: SocketAddr,
    home: tempfile::TempDir,
}

impl Rig {
    fn start() -> Self {
        let (mut database, home) = (TestDatabase::start(), tempfile::tempdir().unwrap());
        let mut shell = Command::new("sh");
        let made = shell
            .args(["-ec", CERTIFICATES])
            .current_dir(&home)
            .output();
        assert!(made.as_ref().unwrap().status.success(), "{made:?}");
        database.execute(
            &database.url("postgres"),
            "CREATE USER holder; CREATE USER secure; CREATE USER plain; \
             CREATE USER ann PASSWORD 'hunter2 @/:''x'",
        );
        database.put_file("pg_hba.conf", RULES.as_bytes());
        database.put_file("ca.crt", &fs::read(home.path().join("ca.crt")).unwrap());
        Self {
            address: database.listen(""),
            database,
            home,
        }
    }

    fn present(&mut self, certificate: &str) {
        for kind in ["crt", "key"] {
            let file = fs::read(self.home.path().join(format!("{certificate}.{kind}")));
            let name = format!("server.{kind}");
            self.database.put_file(&name, &file.unwrap());
        }
        self.address = self.database.listen("ssl = on\nssl_ca_file = 'ca.crt'");
    }

    fn expand(&self, text: &str) -> String {
        text.replace(
            "NAMED?",
            "postgres://test@db.test:PORT/postgres?hostaddr=IP&",
        )
        .replace("IP", &self.address.ip().to_string())
        .replace(":PORT", &format!(":{}", self.address.port()))
        .replace("=PORT", &format!("={}", self.address.port()))
        .replace("SOCKET%", &self.database.host().replace('/', "%2F"))
        .replace("SOCKET", self.database.host())
        .replace('~', self.home.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        let file = self.home.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, self.expand(text)).unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    }

    /// What each of the two finds itself connected as. A case is a URL, then ` | NAME=VALUE`s.
    async fn both(&self, case: &str) -> (Option<String>, Result<String>) {
        let case = self.expand(&format!("{case} | HOME=~"));
        let mut parts = case.split(" | ");
        let url = parts.next().unwrap();
        let variables: Vec<_> = parts.map(|part| part.split_once('=').unwrap()).collect();
        let mut psql = Command::new("/usr/bin/psql");
        psql.env_clear().envs(variables.iter().copied());
        let ran = psql.args(["-XAtw", url, "-c", WHO]).output().unwrap();
        let printed = String::from_utf8_lossy(&ran.stdout).trim().to_owned();
        let ours = async {
            let settings = Settings::parse(url, &|name| {
                let found = variables.iter().find(|(known, _)| *known == name);
                found.map(|(_, value)| value.to_string())
            })?;
            let rows = Postgres::connect(settings).await?.query(WHO, &[]).await?;
            Ok(rows[0].get(0))
        };
        (ran.status.success().then_some(printed), ours.await)
    }

    async fn both_accept(&self, cases: &[&str]) {
        for case in cases {
            let (psql, ours) = self.both(case).await;
            let ours = ours.unwrap_or_else(|error| panic!("{case}: {error}"));
            assert_eq!(psql, Some(ours), "{case}");
        }
    }

    /// Stockade refuses each case with this in its message or hint, and shows no password.
    async fn refuses(&self, psql_accepts: bool, cases: &[(&str, &str)]) {
        for (case, reason) in cases {
            let (psql, ours) = self.both(case).await;
            assert_eq!(psql.is_some(), psql_accepts, "{case}");
            let said = format!("{:?}", ours.expect_err(case));
            assert!(said.contains(reason), "{case}: {said}");
            assert!(!said.contains("hunter"), "{case}: {said}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn urls_and_pairs_mean_what_they_mean_to_psql() {
    let rig = Rig::start();
    rig.write(
        "passwords",
        "# *:*:*:*:no\nelsewhere:*:*:*:no\nIP:PORT:*:ann:hunter2 @/\\:'x\n",
    );
    rig.write(
        ".pg_service.conf",
        "[a]\nport=1\n[b]\n# note\nhost=IP\nport=PORT\nuser=test\ndbname=template1\n[c]\nuser=c\n",
    );
    rig.both_accept(&[
        "postgres://test@IP:PORT/postgres",
        "postgresql://test@SOCKET%:PORT/template1?",
        "postgres:///postgres?host=SOCKET&port=PORT&user=test&sslmode=verify-full&",
        "postgres://nobody@IP:1/nothing?port=PORT&user=test&dbname=postgres&host=SOCKET",
        "postgres://test@IP:PORT/postgres?application_name=a@b&options=-c%20work_mem%3D7MB",
        "postgres://ann:hunter2%20%40%2F:'x@IP:PORT/postgres?sslmode=allow",
        "postgres://test@[::ffff:IP]:PORT/postgres?sslmode=disable&gssencmode=disable",
        "postgres://test@IP:1,IP:PORT/postgres?connect_timeout=2&target_session_attrs=primary",
        "postgres://test@IP:PORT/postgres?target_session_attrs=prefer-standby",
        "postgres://ann@IP:PORT/postgres?passfile=~/passwords",
        "postgres://ann@IP:PORT/postgres | PGPASSWORD=hunter2 @/:'x",
        "postgres:// | PGHOST=IP | PGPORT=PORT | PGUSER=test | PGDATABASE=template1",
        "template1 | PGHOST=SOCKET | PGPORT=PORT | PGUSER=test",
        r"host = IP port=PORT  dbname='postgres' user=ann password='hunter2 @/:\'x' options=''",
        r"hostaddr=IP port=PORT dbname=postgres user=ann password=hunter2\ @/:'x",
        "host=/nonexistent,SOCKET port=PORT user=test dbname=postgres",
        "service=b dbname=postgres | PGUSER=ann",
        "NAMED?keepalives=1&keepalives_idle=9&keepalives_interval=9&keepalives_count=9&tcp_user_timeout=9000",
        "NAMED?client_encoding=utf8&sslcompression=0&fallback_application_name=x&replication=0&krbsrvname=x",
    ])
    .await;
    let refused = [
        ("NAMED?sslmod=require", "`sslmod` is not a parameter"),
        ("NAMED?sslmode=hunter2", "`sslmode` must be one of"),
        ("NAMED?sslmode=require", "does not support TLS"),
        ("NAMED?ssl=true", "does not support TLS"),
        ("NAMED?connect_timeout=soon", "`connect_timeout`"),
        ("NAMED?target_session_attrs=standby", "not a standby"),
        ("NAMED?target_session_attrs=read-only", "not read-only"),
        (
            "NAMED?gssencmode=require",
            "cannot honour the database parameter `gssencmode`",
        ),
        (
            "NAMED?require_auth=gss",
            "cannot honour the database parameter `require_auth`",
        ),
        ("NAMED?port=1,2", "`port` must have one entry"),
        ("NAMED?service=absent", "`service`"),
        (
            "NAMED?user=ann&password=hunter2",
            "password authentication failed",
        ),
        ("NAMED?password=a&hunter=2", "after the password"),
        ("NAMED?password=a&hunter2", "has no ="),
        ("host=IP password=a hunter2", "key=value"),
        ("host=IP password='hunter2", "quote"),
        (
            "host=SOCKET port=PORT user=test dbname=postgres requirepeer=absent",
            "`requirepeer`",
        ),
        ("postgres://IP:hunter2/postgres", "`port`"),
        ("postgres://[::1/postgres", "IPv6"),
        ("postgres://ann:hunter%002@IP:PORT/postgres", "zero byte"),
    ];
    rig.refuses(false, &refused).await;
    let sensible = [("NAMED?replication=database", "`replication`")];
    rig.refuses(true, &sensible).await;
}

#[test]
fn what_only_the_first_release_took_still_parses_and_no_mistake_shows_a_password() {
    let parse = |url: &str| Settings::parse(url, &|_| None);
    let settings = parse("postgres://u:a/b?c@db/x?keepalives_retries=2").unwrap();
    let login = settings.login(&settings.hosts[0]).unwrap();
    assert_eq!(login.get_password(), Some(&b"a/b?c"[..]));
    let settings = parse("user=u host=a port=1 host=b port=2").unwrap();
    let hosts = settings.hosts.iter().map(|host| (&*host.name, host.port));
    assert_eq!(Vec::from_iter(hosts), [("a", 1), ("b", 2)]);
    for url in [
        "postgres://u:a@hunter2@db/x",
        "postgres://u:a@b/hunter2@db/x",
        "postgre://u:hunter2@db/x?sslmode=require",
        "",
    ] {
        let refusal = format!("{:?}", parse(url).map(drop).unwrap_err());
        assert!(refusal.contains("not valid") && !refusal.contains("hunter"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_are_checked_as_psql_checks_them_and_never_left_unchecked() {
    let mut rig = Rig::start();
    for (certificate, root) in [("self", "self"), ("old", "ca"), ("modern", "ca")] {
        rig.present(certificate);
        let with = |rest: &str| format!("NAMED?sslrootcert=~/{root}.crt&{rest}");
        rig.both_accept(&[
            &with("sslmode=verify-full"),
            &with("sslmode=verify-ca&host=wrong.test"),
            &with("sslmode=require&host=wrong.test"),
        ])
        .await;
        let refused = [
            (
                &*with("sslmode=verify-full&host=unused.test"),
                "connect by a name",
            ),
            (
                "NAMED?sslmode=verify-ca&sslrootcert=~/other.crt",
                "sslrootcert=FILE",
            ),
            (
                "NAMED?sslmode=verify-full&sslrootcert=system",
                "sslrootcert=FILE",
            ),
        ];
        rig.refuses(false, &refused).await;
        let inherited =
            format!("NAMED?sslmode=require&host=unused.test | PGSSLROOTCERT=~/{root}.crt");
        rig.refuses(true, &[(&*inherited, "connect by a name")])
            .await;
        let unchecked = [
            "NAMED?",
            "NAMED?sslmode=require",
            "NAMED?sslmode=allow&user=secure",
        ];
        rig.refuses(true, &unchecked.map(|case| (case, "self-signed")))
            .await;
    }
    rig.both_accept(&[
        "NAMED?sslmode=disable",
        "NAMED?sslmode=allow",
        "NAMED?sslrootcert=~/ca.crt&sslmode=allow&user=secure",
        "NAMED?sslrootcert=~/ca.crt&sslmode=prefer&user=plain",
        "NAMED?sslrootcert=~/ca.crt&ssl_max_protocol_version=TLSv1.2&sslsni=0",
        "NAMED?sslrootcert=~/ca.crt&sslmode=verify-full&sslcrl=~/empty.crl",
        "NAMED?sslrootcert=~/ca.crt&user=holder&sslcert=~/client.crt&sslkey=~/client.key",
        "NAMED?user=ann&channel_binding=require | PGSSLROOTCERT=~/ca.crt | PGPASSWORD=hunter2 @/:'x",
    ])
    .await;
    let refused = [
        (
            "NAMED?sslrootcert=~/ca.crt&sslmode=require&sslcrl=~/revoked.crl",
            "new certificate",
        ),
        (
            "NAMED?sslrootcert=~/ca.crt&user=holder",
            "client certificate",
        ),
        (
            "NAMED?sslrootcert=~/ca.crt&channel_binding=require",
            "channel binding",
        ),
        (
            "NAMED?sslrootcert=~/absent&sslmode=verify-ca",
            "`sslrootcert`",
        ),
        ("NAMED?sslrootcert=system&sslmode=verify-ca", "verify-full"),
    ];
    rig.refuses(false, &refused).await;
    let locked =
        "NAMED?sslrootcert=~/ca.crt&sslcert=~/client.crt&sslkey=~/locked.key&sslpassword=hunter2";
    rig.refuses(true, &[(locked, "`sslpassword`")]).await;

    fs::create_dir(rig.home.path().join(".postgresql")).unwrap();
    for (file, usual) in [
        ("ca.crt", "root.crt"),
        ("client.crt", "postgresql.crt"),
        ("client.key", "postgresql.key"),
    ] {
        let home = rig.home.path();
        fs::copy(home.join(file), home.join(".postgresql").join(usual)).unwrap();
    }
    rig.both_accept(&["NAMED?sslmode=verify-full&user=holder", "NAMED?"])
        .await;
    rig.present("expired");
    rig.refuses(false, &[("NAMED?sslmode=verify-ca", "new certificate")])
        .await;
}
