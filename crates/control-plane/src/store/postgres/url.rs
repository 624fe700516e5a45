//! The two ways in which libpq writes a connection: a URL, and `key=value` pairs.
//!
//! No message quotes a value, because a misplaced character can put part of a password anywhere.

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

const MAX_LENGTH: usize = 16 << 10;
const ESCAPING: &str = "in a URL, write @ / ? & = and % in a password as %40 %2F %3F %26 %3D and %25; \
                        in key=value pairs, put it in single quotes";

/// A name with its value. A password need not be UTF-8.
pub(super) type Pair = (String, Vec<u8>);

/// The parameters in `text`. Of two with one name, the later counts.
pub(super) fn parse(text: &str) -> Result<Vec<Pair>> {
    if text.len() > MAX_LENGTH {
        return Err(invalid("it is longer than 16 KiB"));
    }
    let url = ["postgres://", "postgresql://"]
        .iter()
        .find_map(|scheme| text.strip_prefix(scheme));
    let pairs = match url {
        Some(rest) => parse_url(rest)?,
        None if is_plain_name(text) => vec![("dbname".into(), text.into())],
        None => join_repeated_hosts(parse_pairs(text)?),
    };
    if pairs.iter().any(|(_, value)| value.contains(&0)) {
        return Err(invalid("a value holds a zero byte"));
    }
    Ok(pairs)
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the database URL is not valid: {reason}"))
}

/// For a mistake that an unescaped character in a password would explain.
pub(super) fn malformed(reason: impl std::fmt::Display) -> Error {
    invalid(reason).hint(ESCAPING)
}

pub(super) fn is_plain_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..64).contains(&text.len()) && text.bytes().all(is_plain)
}

fn parse_url(text: &str) -> Result<Vec<Pair>> {
    let (credentials, rest) = split_credentials(text);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains('@') && !credentials.is_empty() {
        return Err(malformed("it has more than one @"));
    }
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));
    let hosts = authority.split(',').map(split_port);
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.collect::<Result<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut pairs: Vec<_> = given
        .map(|(name, value)| (name.to_owned(), decode(value)))
        .collect();
    let parameters = query.split_terminator('&').map(|parameter| {
        let (name, value) = parameter
            .split_once('=')
            .ok_or_else(|| malformed("a parameter has no ="))?;
        Ok((
            String::from_utf8_lossy(&decode(name)).into_owned(),
            decode(value),
        ))
    });
    pairs.extend(join_repeated_hosts(parameters.collect::<Result<_>>()?));
    Ok(pairs)
}

/// For libpq the credentials end at an `@` before the first `/`. Version 0.1.0 also took a
/// password with a bare `/` in it.
fn split_credentials(text: &str) -> (&str, &str) {
    let are_credentials = |before: &str| {
        let Some((start, rest)) = before.split_once('/') else {
            return true;
        };
        let in_a_parameter = rest
            .split_once('?')
            .is_some_and(|(_, query)| query.contains('='));
        start.contains(':') && !in_a_parameter
    };
    text.split_once('@')
        .filter(|(before, _)| are_credentials(before))
        .unwrap_or(("", text))
}

fn split_port(host: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = host.strip_prefix('[') else {
        return Ok(host.split_once(':').unwrap_or((host, "")));
    };
    let split = bracketed.split_once("]:");
    split
        .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
        .filter(|(address, _)| !address.is_empty())
        .ok_or_else(|| invalid("write an IPv6 `host` as [ADDRESS] or [ADDRESS]:PORT"))
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

fn parse_pairs(text: &str) -> Result<Vec<Pair>> {
    let (mut pairs, mut rest) = (Vec::new(), text.trim_start());
    loop {
        let (name, after) = rest
            .split_once('=')
            .filter(|(name, _)| is_plain_name(name.trim_end()))
            .ok_or_else(|| {
                malformed("it must start with postgres://, or consist of key=value pairs")
            })?;
        let (value, after) = split_value(after.trim_start())?;
        pairs.push((name.trim_end().to_owned(), value.into_bytes()));
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(pairs);
        }
    }
}

/// The value at the start of `text`, and what follows it.
fn split_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut value, mut characters) = (String::new(), quoted.unwrap_or(text).chars());
    loop {
        match (characters.next(), quoted.is_some()) {
            (None, true) => return Err(malformed("a quote is not closed")),
            (None, false) | (Some('\''), true) => break,
            (Some(space), false) if space.is_whitespace() => break,
            (Some('\\'), _) => value.extend(characters.next()),
            (Some(character), _) => value.push(character),
        }
    }
    Ok((value, characters.as_str()))
}

/// Version 0.1.0 reads `host=a port=1 host=b port=2` as a list, where libpq keeps only the last.
fn join_repeated_hosts(mut pairs: Vec<Pair>) -> Vec<Pair> {
    let values = |wanted: &str| -> Vec<&[u8]> {
        let named = pairs.iter().filter(|(name, _)| name == wanted);
        named.map(|(_, value)| value.as_slice()).collect()
    };
    if values("host").len() > 1 || values("hostaddr").len() > 1 {
        let lists =
            ["host", "hostaddr", "port"].map(|name| (name.into(), values(name).join(&b',')));
        pairs.extend(lists.into_iter().filter(|(_, list)| !list.is_empty()));
    }
    pairs
}
