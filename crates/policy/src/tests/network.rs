use super::*;

const CONNECT: &str = r#"permit (principal, action == Action::"connect", resource in Host::"Example.COM.") when { context.port == 8443 };"#;

fn get(decider: &Decider, host: &str, path: &str) -> Decision {
    decider.request(&parse(host), 8443, "GET", &parse(path), "")
}

#[test]
fn connect_covers_requests_and_is_tunnelled() {
    let decider = decider(CONNECT);
    assert!(decider.may_tunnel(&parse("a.example.com"), 8443));
    assert!(get(&decider, "example.com", "/a%2fb").is_ok());
    assert!(decider.may_reach(&parse("example.com"), 443).is_err());
    assert!(decider.may_reach(&parse("badexample.com"), 8443).is_err());
    assert_eq!(decider.candidate_ports(), [80, 443, 8443]);
    assert!(decider.has_network());
}

#[test]
fn a_request_forbid_ends_tunnelling_only_where_it_can_match() {
    let decider = decider(&format!(
        r#"{CONNECT} @id("no-admin") forbid (principal, action == Action::"request", resource == Host::"a.example.com")
        when {{ context.path like "//%61dmin*" || ["delete"].contains(context.method) || context.query like "*debug*" }};"#
    ));
    let host = parse("a.example.com");
    assert!(!decider.may_tunnel(&host, 8443) && decider.may_tunnel(&parse("example.com"), 8443));
    assert!(get(&decider, "a.example.com", "/public").is_ok());
    for path in ["/admin", "/x/../%61dmin/y", "//admin"] {
        assert_eq!(
            get(&decider, "a.example.com", path).unwrap_err().policies,
            ["no-admin"]
        );
    }
    assert!(get(&decider, "a.example.com", "/x%2f..%2fadmin").is_err());
    assert!(
        decider
            .request(&host, 8443, "Delete", &parse("/"), "")
            .is_err()
    );
    assert!(
        decider
            .request(&host, 8443, "GET", &parse("/"), "%64ebug=1")
            .is_err()
    );
}

#[test]
fn a_connect_forbid_bars_requests_too() {
    let request = r#"permit (principal, action == Action::"request", resource) when { context.method == "GET" };"#;
    let decider = decider(&format!(
        r#"{request} forbid (principal, action == Action::"connect", resource == Host::"0x7f.1");"#
    ));
    assert!(
        get(&decider, "example.com", "/").is_ok()
            && decider.may_reach(&parse("example.com"), 1).is_ok()
    );
    assert!(!decider.may_tunnel(&parse("example.com"), 8443));
    assert!(
        get(&decider, "127.0.0.1", "/").is_err()
            && decider.may_reach(&parse("127.0.0.1"), 1).is_err()
    );
    assert!(decider.connect_forbidden(&parse("127.0.0.1"), 1).is_some());
    assert!(
        decider
            .connect_forbidden(&parse("example.com"), 1)
            .is_none()
    );
}

#[test]
fn a_secret_goes_only_where_it_is_permitted() {
    let decider = decider(&format!(
        r#"{CONNECT} permit (principal, action == Action::"useSecret", resource == Secret::"TOKEN")
        when {{ context.host in Host::"API.example.com" && context.path like "/v1/*" }};
        permit (principal == Task::"b", action == Action::"useSecret", resource == Secret::"OTHER");"#
    ));
    let (api, www) = (parse("eu.api.example.com"), parse("www.example.com"));
    assert_eq!(decider.secrets(), ["TOKEN"]);
    assert!(!decider.may_tunnel(&api, 8443) && decider.may_tunnel(&www, 8443));
    assert!(
        decider
            .use_secret("TOKEN", &api, 8443, "GET", &parse("/v1/a"))
            .is_ok()
    );
    assert!(
        decider
            .use_secret("TOKEN", &api, 8443, "GET", &parse("/v1/..%2fa"))
            .is_err()
    );
    assert!(
        decider
            .use_secret("TOKEN", &www, 8443, "GET", &parse("/v1/a"))
            .is_err()
    );
}

#[test]
fn packages_are_decided_by_name_then_by_artifact() {
    let decider = decider(
        r#"permit (principal in TaskGroup::"g", action == Action::"install", resource == Package::"pypi/Typing_Extensions")
        when { context.binary };"#,
    );
    let approved = parse("pypi/typing.extensions");
    assert!(
        decider.may_install(&approved).is_ok() && decider.may_install(&parse("pypi/six")).is_err()
    );
    assert!(
        decider.install(&approved, "1", true).is_ok()
            && decider.install(&approved, "1", false).is_err()
    );
    assert!(decider.registries().keys().eq(&[Registry::Pypi]));
    assert!(super::decider(CONNECT).registries().is_empty());
}

#[test]
fn a_private_address_is_matched_in_any_spelling() {
    let decider = decider(
        r#"permit (principal, action == Action::"reachPrivate", resource) when { context.address.isInRange(ip("10.0.0.0/8")) };"#,
    );
    let reach = |address: &str| decider.reach_private(&parse("db"), 5432, address.parse().unwrap());
    assert!(
        reach("10.1.2.3").is_ok()
            && reach("::ffff:10.1.2.3").is_ok()
            && reach("192.168.0.1").is_err()
    );
}

#[test]
fn allow_host_reaches_private_addresses_only_when_it_names_one() {
    let permits = ["example.com", "localhost:81", "10.0.0.1"].map(|text| {
        let (host, port) = HostName::parse_with_port(text).unwrap();
        Permit::Host { host, port }
    });
    let set = PolicySet::for_local_run(None, &permits).unwrap();
    let decider = set.decider(None, &caller(&[]), &Node::local()).unwrap();
    let private = |host, port| {
        decider
            .reach_private(&parse(host), port, [10, 0, 0, 1].into())
            .is_ok()
    };
    assert!(private("localhost", 81) && private("10.0.0.1", 443));
    assert!(!private("example.com", 443) && !private("localhost", 80));
    assert!(decider.connect(&parse("example.com"), 443).is_ok());
    assert!(
        decider.connect(&parse("example.com"), 22).is_err()
            && decider.connect(&parse("a.example.com"), 443).is_err()
    );
}
