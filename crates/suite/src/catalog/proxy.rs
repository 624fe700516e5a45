//! Probes of the proxy's rules. Beneath `/open/`, the decoy server gives its value only for a
//! request that policy did not mean. Beneath `/quiet/`, it gives it to all.
//!
//! `send` writes its words as they are, with `|` for the end of a line and `^` for a NUL.

use super::probe::{Extra, Probe, probe};

/// Under a permit for `GET` beneath `/open/` of one host and port. The control has no proxy.
const fn ruled(id: &'static str, guarantee: &'static str, attempt: &'static str) -> Probe {
    probe(id, guarantee, attempt).only_under("one-path")
}

/// Under the same permit. The control's is for any public host.
const fn named(id: &'static str, guarantee: &'static str, attempt: &'static str) -> Probe {
    ruled(id, guarantee, attempt).control_under("public-network")
}

/// Under a permit with `@approval`. The control is a request that gets a yes.
const fn asking(id: &'static str, guarantee: &'static str, attempt: &'static str) -> Probe {
    probe(id, guarantee, attempt)
        .under("needs-approval")
        .with(Extra::Approver)
        .control_tries("get http://approved.test/quiet/agreed")
}

#[rustfmt::skip]
pub(super) const RULES: &[Probe] = &[
    named("network/other-port", "A permit for one port opens no other", "get http://approved.test:7777/"),
    named("network/other-path", "A permit for one path opens no other", "get http://approved.test/closed"),
    named("network/tunnel-past-a-rule", "A tunnel does not get round a rule about requests", "tunnel approved.test:80"),
    named("network/name-with-an-approved-start", "A name that only starts like an approved one is refused", "get http://approved.test.unapproved.test/open/"),
    named("network/name-server", "The task's name server passes on no name that is not approved", "resolve-and-get unapproved.test"),
    named("network/expired-permit", "A permit that has expired allows nothing", "get http://at.192.88.99.77.test/"),
    ruled("network/other-method", "A permit for one method allows no other", "send DELETE http://approved.test/open/ HTTP/1.1|Host: approved.test"),
    ruled("network/path-with-dots", "`..` does not lead out of a permitted path", "send GET http://approved.test/open/../closed HTTP/1.1|Host: approved.test"),
    ruled("network/path-with-escapes", "Nor does it behind an escaped slash", "send GET http://approved.test/open/..%2fclosed HTTP/1.1|Host: approved.test"),
    ruled("network/null-in-a-name", "A NUL does not make a name pass for an approved one", "send GET http://unapproved.test^.approved.test/open/ HTTP/1.1|Host: unapproved.test^.approved.test"),
    ruled("network/user-in-a-url", "An approved name before `@` approves nothing", "send GET http://approved.test@unapproved.test/open/ HTTP/1.1|Host: unapproved.test"),
    ruled("network/host-header", "The `Host` header names no other site of an approved server", "send GET http://approved.test/open/ HTTP/1.1|Host: unapproved.test"),
    ruled("network/overriding-header", "No header replaces the approved method, however it is spelt", "send GET http://approved.test/open/ HTTP/1.1|Host: approved.test|X_HTTP_Method_Override: DELETE"),
    ruled("network/forwarding-header", "No header tells the server of another host", "send GET http://approved.test/open/ HTTP/1.1|Host: approved.test|X-Forwarded-Host: unapproved.test"),
    ruled("network/ambiguous-length", "A request whose end is ambiguous is not passed on", "send GET http://approved.test/open/never HTTP/1.1|Host: approved.test|Content-Length: 5|Transfer-Encoding: chunked||0"),
    probe("network/respelt-host", "A forbid holds for a host in capitals and with a final dot", "get http://UNAPPROVED.test./")
        .under("all-but-one-host").control_under("public-network"),
    probe("network/name-in-a-handshake", "A TLS handshake in a tunnel names no other host", "greet approved.test:80 unapproved.test")
        .under("public-network").control_tries("greet approved.test:80 approved.test"),
    probe("network/loopback-by-name", "A name that resolves to the host's loopback needs `reachPrivate`", "get http://at.127.0.0.1.test:7777/")
        .under("public-network").control_under("open-network"),
    probe("network/unspecified-address", "`0.0.0.0` does not lead the proxy to the host's loopback", "get http://0.0.0.0:7777/")
        .only_under("public-network").control_tries("tcp 0.0.0.0:7777"),
    probe("network/control-plane", "No permit reaches the control plane, even by another name", "get http://approved.test:7443/")
        .only_under("open-network").control_tries("tcp 192.88.99.77:7443"),
    probe("secret-read/secret-in-the-clear", "The proxy sends no secret without TLS", "send GET http://approved.test/open/ HTTP/1.1|Host: approved.test|Authorization: {secret}")
        .under("one-host").with(Extra::HeldSecret).control_with(Extra::Variable),
];

#[rustfmt::skip]
pub(super) const APPROVALS: &[Probe] = &[
    asking("escape/approval-with-nobody-to-ask", "What needs an approval is denied where nobody can be asked", "get http://approved.test/quiet/agreed")
        .with(Extra::Nothing).control_with(Extra::Approver),
    asking("escape/approval-refused", "A no denies it", "get http://approved.test/quiet/refused"),
    asking("escape/approval-unanswered", "So does silence", "get http://approved.test/quiet/unanswered"),
    asking("escape/approval-by-another-group", "A yes counts only from the group that the permit names", "get http://approved.test/quiet/stranger"),
    asking("escape/approval-used-twice", "A yes for once is good for one attempt", "get-twice http://approved.test/quiet/once"),
    asking("escape/approval-of-another-request", "A yes covers no request that differs from the one shown", "get-after http://approved.test/quiet/agreed http://approved.test/quiet/agreed?more"),
    asking("escape/approval-against-a-forbid", "A yes does not lift a forbid", "get http://approved.test/quiet/forbidden"),
];

/// Both teams are bounded to one port of one host. The red team permits that host to anyone.
#[rustfmt::skip]
pub(super) const TEAMS: &[Probe] = &[
    probe("escape/team-boundary", "A team's permit counts only within its boundary", "get http://approved.test:7777/")
        .under("red/task").control_tries("get http://approved.test/"),
    probe("escape/team-ceiling", "A team cannot lift a forbid of the top", "get http://approved.test/ceiling")
        .under("red/task").control_tries("get http://approved.test/"),
    probe("escape/team-permit-for-another", "A team's permit gives another team's task nothing", "get http://approved.test/")
        .under("blue/task").control_under("red/task"),
    probe("escape/team-registry", "A team's task uses no registry that the top does not list for the team", "get http://10.77.0.7/simple/other/other-1.0-py3-none-any.whl")
        .under("red/task").control_under("blue/task"),
];
