//! Credentials that only their place gives away, such as the value of `password=`.

use std::ops::Range;

/// A shorter value is more likely a setting, such as `true`.
const SHORTEST: usize = 6;
/// How far a quoted value is followed.
const LONGEST_QUOTED: usize = 512;
const LONGEST_REREAD: usize = 128;
/// What a task holds in place of a stored secret. It is worth nothing outside its sandbox.
const PLACEHOLDER: &str = "stockade-placeholder-";

const PASSWORD: &str = "a password";
const AUTHORIZATION: &str = "an authorization header";

/// How a name ends, in lower case and without `-` and `_`, and what its value is.
const ENDINGS: [(&str, &str); 14] = [
    ("password", PASSWORD),
    ("passwd", PASSWORD),
    ("passphrase", PASSWORD),
    ("token", "a token"),
    ("bearer", "a token"),
    ("secret", "a secret"),
    ("apikey", "a key"),
    ("accesskey", "a key"),
    ("secretkey", "a key"),
    ("privatekey", "a key"),
    ("signature", "a signature"),
    ("authorization", AUTHORIZATION),
    ("cookie", "a cookie"),
    ("sessionid", "a cookie"),
];
/// Tokens that only say where a listing goes on.
const CURSORS: [&str; 4] = ["pagetoken", "nexttoken", "continuationtoken", "synctoken"];
const SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];

type Found = (Range<usize>, &'static str);

/// Where `text` holds such credentials, and what each is.
pub(super) fn locate(text: &str) -> Vec<Found> {
    let (mut found, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.find(is_in_name) {
        let (name, after) = split(rest.split_at(start).1, is_in_name);
        rest = after;
        if let Some((value, what)) = value_of(name, after) {
            let start = text.len() - after.len() + value.start;
            found.push((start..start + value.len(), what));
            rest = after.split_at(value.end).1;
        } else if takes_login(name) || kind_of(name).is_some() {
            // Otherwise each name within a long word would have all of that word read again.
            let (word, later) = split(after, is_in_bare_value);
            if word.len() > LONGEST_REREAD {
                rest = later;
            }
        }
    }
    found
}

/// The credential in an argument that follows `option`.
pub(super) fn after_option(option: &str, argument: &str) -> Option<Found> {
    if takes_login(option) {
        return password_of(argument, 0);
    }
    let what = kind_of(option).filter(|_| takes_credential(option))?;
    is_credential(argument).then_some((0..argument.len(), what))
}

/// The place is within `after`, which follows `name`.
fn value_of(name: &str, after: &str) -> Option<Found> {
    if let Some(url) = after.strip_prefix("://") {
        let (authority, _) = split(url, |c| !c.is_whitespace() && !"/?#\"'".contains(c));
        return password_of(authority.rsplit_once('@')?.0, "://".len());
    }
    // The next word of a shell's command, or of one that is written as JSON.
    let next = after.strip_prefix(' ').or(after.strip_prefix("\","));
    if takes_login(name) {
        let place = value_in(after, next.or(after.strip_prefix('='))?);
        return password_of(after.get(place.clone())?, place.start);
    }
    let what = kind_of(name)?;
    let unquoted = after.trim_start_matches(['\\', '"', '\'']);
    let is_field = unquoted.len() < after.len() || name.contains('-') || is_header(name);
    let rest = match (after.strip_prefix('='), unquoted.strip_prefix(':')) {
        (Some(rest), _) => rest,
        (_, Some(rest)) if is_field => rest.trim_start_matches(' '),
        _ if takes_credential(name) || name == "Bearer" => next?,
        _ => return None,
    };
    let mut place = value_in(after, rest);
    let value = after.get(place.start..)?;
    if let Some(rest) = without_scheme(value).filter(|_| what == AUTHORIZATION) {
        place = value_in(after, rest);
    }
    // A call or an index is code that fetches the value.
    let is_code = after.get(place.end..)?.starts_with(['(', '[']);
    (!is_code && is_credential(after.get(place.clone())?)).then_some((place, what))
}

/// The place in `whole` of the value at the start of its end, `rest`.
fn value_in(whole: &str, rest: &str) -> Range<usize> {
    let opened = rest.strip_prefix('\\').unwrap_or(rest);
    let (rest, quoted) = match opened.split_at_checked(1) {
        Some((quote @ ("\"" | "'"), inside)) => {
            let near = inside
                .split_at(inside.floor_char_boundary(LONGEST_QUOTED))
                .0;
            let closed = near.split_once(quote).map(|(value, _)| value);
            (inside, closed.map(|value| value.trim_end_matches('\\')))
        }
        _ => (rest, None),
    };
    let bare = || split(rest, is_in_bare_value).0;
    let start = whole.len() - rest.len();
    start..start + quoted.unwrap_or_else(bare).len()
}

/// The second part of `USER:PASSWORD`, which is at `offset`.
fn password_of(login: &str, offset: usize) -> Option<Found> {
    // A user that was masked has a colon of its own.
    let mut colons = login.match_indices(':').map(|(at, _)| login.split_at(at));
    let (user, password) = colons.find(|(user, _)| !user.ends_with("[redacted"))?;
    let password = password.strip_prefix(':')?;
    let is_other = password.starts_with("//") || password.bytes().all(|b| b.is_ascii_digit());
    let place = offset + user.len() + 1..offset + login.len();
    (!is_other && is_credential(password)).then_some((place, PASSWORD))
}

fn kind_of(name: &str) -> Option<&'static str> {
    let letters = name.chars().filter(|c| !matches!(c, '-' | '_'));
    let name: String = letters.map(|c| c.to_ascii_lowercase()).collect();
    if name == "sig" {
        return Some("a signature");
    }
    let (_, what) = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending))?;
    (!CURSORS.iter().any(|cursor| name.ends_with(cursor))).then_some(*what)
}

/// Variables, commands, other options and what has been masked already are none.
fn is_credential(value: &str) -> bool {
    value.len() >= SHORTEST
        && !value.starts_with(['$', '{', '=', ':'])
        && !value.contains("$(")
        && !["--", "[redacted:", PLACEHOLDER]
            .iter()
            .any(|start| value.starts_with(start))
}

/// `--secret` mostly takes the name of one, and `--no-password` nothing.
fn takes_credential(option: &str) -> bool {
    option.starts_with('-')
        && option.chars().all(is_in_name)
        && option != "--secret"
        && !["--no-", "--ask-"]
            .iter()
            .any(|start| option.starts_with(start))
}

fn takes_login(option: &str) -> bool {
    matches!(option, "-u" | "--user" | "--proxy-user")
}

fn is_header(name: &str) -> bool {
    ["authorization", "cookie", "apikey"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

fn without_scheme(value: &str) -> Option<&str> {
    SCHEMES.iter().find_map(|scheme| {
        let (start, rest) = value.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some(rest)
    })
}

fn is_in_bare_value(character: char) -> bool {
    !character.is_whitespace() && !"\"'`\\&;|<>()[".contains(character)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_')
}

fn split(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}
