//! Versions of packages, compared as each registry compares them.

use std::cmp::Ordering;

use pep440_rs::Version as Pep440;

use super::Registry;

/// A version as its registry lists it.
pub(crate) struct Version<'a> {
    pub registry: Registry,
    pub listed: &'a str,
    /// Whether PyPI's `1.0+cpu` counts as `1.0`. It is another file, so a rule that denies `1.0`
    /// covers it, and one that allows `1.0` does not.
    pub ignores_local: bool,
}

impl Version<'_> {
    /// Whether `written` names this version. Text that is no version names only the same text.
    pub(crate) fn is(&self, written: &str) -> bool {
        written == self.listed
            || match self.registry {
                Registry::Pypi => pep440(written).is_some_and(|v| self.on_pypi().contains(&v)),
                Registry::Apt => debian(written).is_some_and(|v| Some(v) == debian(self.listed)),
                Registry::Npm | Registry::Cargo | Registry::Go => {
                    semver(written).is_some_and(|v| Some(v) == semver(self.listed))
                }
            }
    }

    /// Whether it fits a pattern, given as the texts around the wildcards.
    pub(crate) fn is_like(&self, pieces: &[String]) -> bool {
        let (first, others) = match pieces {
            [] => return false,
            [whole] => return self.is(whole),
            [first, others @ ..] => (first, others),
        };
        if fits(self.listed, first, others) {
            return true;
        }
        let first = normal_start(first);
        if self.registry == Registry::Apt {
            return debian(self.listed).is_some_and(|normal| normal.fits(&first, others));
        }
        if self.registry != Registry::Pypi {
            return semver(self.listed).is_some_and(|normal| fits(&normal, &first, others));
        }
        let first = first.to_ascii_lowercase();
        let others: Vec<_> = others
            .iter()
            .map(|piece| piece.to_ascii_lowercase())
            .collect();
        // `1.1` is also `1.1.0`, so it is tried with as many numbers as the pattern starts with.
        let after_epoch = first.rsplit('!').next().unwrap_or_default();
        let numbers = after_epoch
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next();
        let numbers = numbers.unwrap_or_default();
        let lengths = [numbers, numbers.trim_end_matches('.')]
            .map(|numbers| numbers.split('.').count())
            .map(|length| (!numbers.is_empty()).then_some(length));
        self.on_pypi().into_iter().any(|version| {
            let resized = lengths
                .iter()
                .flatten()
                .filter_map(|&length| resized(&version, length));
            let mut spellings = resized.chain([version.clone()]);
            spellings.any(|spelling| fits(&spelling.to_string(), &first, &others))
        })
    }

    /// The versions that it counts as.
    fn on_pypi(&self) -> Vec<Pep440> {
        let version = pep440(self.listed);
        let public = version.clone().filter(|_| self.ignores_local);
        version
            .into_iter()
            .chain(public.map(Pep440::without_local))
            .collect()
    }
}

/// The order of two versions in a registry; `None` if it does not take both for versions.
/// PyPI's local versions and semver's build metadata play no part, and semver's `1.2` is `1.2.0`.
pub(crate) fn compare_versions(registry: Registry, one: &str, other: &str) -> Option<Ordering> {
    match registry {
        Registry::Pypi => {
            let [one, other] = [one, other].map(|text| pep440(text).map(Pep440::without_local));
            Some(one?.cmp(&other?))
        }
        Registry::Npm | Registry::Cargo | Registry::Go => {
            let [one, other] = [one, other].map(|text| {
                let mut padded = ["", ".0", ".0.0"].into_iter();
                let normal = padded.find_map(|zeros| semver(&format!("{text}{zeros}")))?;
                semver::Version::parse(&normal).ok()
            });
            Some(one?.cmp(&other?))
        }
        Registry::Apt => {
            let is_valid = |v: &Debian| v.upstream.starts_with(|c: char| c.is_ascii_digit());
            let (one, other) = (
                debian(one).filter(is_valid)?,
                debian(other).filter(is_valid)?,
            );
            let order = dpkg_order(&one.epoch, &other.epoch)
                .then_with(|| dpkg_order(&one.upstream, &other.upstream))
                .then_with(|| dpkg_order(&one.revision, &other.revision));
            Some(order)
        }
    }
}

/// Compares text and numbers in turn. `~` comes before all else, even the end, and letters come
/// before other marks.
fn dpkg_order(mut one: &str, mut other: &str) -> Ordering {
    /// Takes the next text, as its ranks, and the next number, as its length and digits.
    fn take<'a>(rest: &mut &'a str) -> (Vec<i32>, usize, &'a str) {
        let rank = |byte: u8| match byte {
            b'~' => -1,
            _ if byte.is_ascii_alphabetic() => i32::from(byte),
            _ => i32::from(byte) + 256,
        };
        let (text, after) = rest.split_at(
            rest.find(|c: char| c.is_ascii_digit())
                .unwrap_or(rest.len()),
        );
        *rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = after
            .split_at(after.len() - rest.len())
            .0
            .trim_start_matches('0');
        (
            text.bytes().map(rank).chain([0]).collect(),
            digits.len(),
            digits,
        )
    }
    let mut order = Ordering::Equal;
    while order.is_eq() && !(one.is_empty() && other.is_empty()) {
        order = take(&mut one).cmp(&take(&mut other));
    }
    order
}

/// A wheel's name has `_` where its version has `-`.
fn pep440(text: &str) -> Option<Pep440> {
    text.replace('_', "-").parse().ok()
}

/// The same version with this many numbers, if adding or dropping zeros gives that.
fn resized(version: &Pep440, length: usize) -> Option<Pep440> {
    let mut numbers = version.release().to_vec();
    numbers.resize(length, 0);
    Some(version.clone().with_release(numbers)).filter(|resized| resized == version)
}

/// The normal form, without build metadata. npm also reads `v1.02.3beta` as `1.2.3-beta`.
fn semver(text: &str) -> Option<String> {
    let text = text.trim().trim_start_matches(['v', '=', ' ']);
    let mut parts = text.split('+').next()?.splitn(3, '.');
    let (major, minor, rest) = (parts.next()?, parts.next()?, parts.next()?);
    let digits = rest.find(|c: char| !c.is_ascii_digit());
    let (patch, pre) = rest.split_at(digits.unwrap_or(rest.len()));
    let numbers = [number(major)?, number(minor)?, number(patch)?].join(".");
    if pre.is_empty() {
        return Some(numbers);
    }
    let labels = pre.strip_prefix('-').unwrap_or(pre).split('.');
    let labels: Vec<_> = labels.map(|label| number(label).unwrap_or(label)).collect();
    Some(format!("{numbers}-{}", labels.join(".")))
}

/// A version of Debian's, with no leading zeros in its numbers.
struct Debian {
    epoch: String,
    upstream: String,
    revision: String,
}

/// `[EPOCH:]UPSTREAM[-REVISION]`. A missing epoch or revision is 0.
fn debian(text: &str) -> Option<Debian> {
    let (epoch, rest) = text.split_once(':').unwrap_or(("0", text));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, "0"));
    let normal = |part: &str| {
        let runs = part.as_bytes();
        let runs = runs.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let runs = runs.map(|run| str::from_utf8(run).map(|run| number(run).unwrap_or(run)));
        let normal = runs.collect::<Result<String, _>>();
        normal.ok().filter(|normal| !normal.is_empty())
    };
    Some(Debian {
        epoch: number(epoch)?.into(),
        upstream: normal(upstream)?,
        revision: normal(revision)?,
    })
}

impl Debian {
    /// An epoch of 0 is left out unless the pattern starts with it, and so is a revision of 0.
    fn fits(&self, first: &str, others: &[String]) -> bool {
        let epoch = format!("{}:", self.epoch);
        let has_epoch = self.epoch != "0" || first.starts_with(&epoch);
        let start = format!("{}{}", if has_epoch { &epoch } else { "" }, self.upstream);
        match self.revision.as_str() {
            "0" => fits(&start, first, others),
            revision => fits(&format!("{start}-{revision}"), first, others),
        }
    }
}

/// Neither comes before the other in dpkg's order, where a missing last number counts as 0.
impl PartialEq for Debian {
    fn eq(&self, other: &Self) -> bool {
        let ending_in_a_number = |part: &String| match part.ends_with(|c: char| c.is_ascii_digit())
        {
            true => part.clone(),
            false => format!("{part}0"),
        };
        let parts = |v: &Self| [&v.epoch, &v.upstream, &v.revision].map(ending_in_a_number);
        parts(self) == parts(other)
    }
}

/// Digits without their leading zeros.
fn number(text: &str) -> Option<&str> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| match text.trim_start_matches('0') {
        "" => "0",
        digits => digits,
    })
}

/// The start of a pattern with no `v`, and no leading zeros in the numbers that are complete.
fn normal_start(start: &str) -> String {
    let bare = start
        .strip_prefix(['v', 'V'])
        .filter(|bare| !bare.is_empty());
    let start = bare.unwrap_or(start);
    let Some((complete, last)) = start.rsplit_once('.') else {
        return start.into();
    };
    let parts = complete.split('.').map(|part| number(part).unwrap_or(part));
    parts.chain([last]).collect::<Vec<_>>().join(".")
}

/// Whether `text` starts with `first`, holds the `others` in order, and ends with the last.
fn fits(text: &str, first: &str, others: &[String]) -> bool {
    let found = others.split_last().and_then(|(last, middle)| {
        let between = text.strip_prefix(first)?.strip_suffix(last.as_str())?;
        middle.iter().try_fold(between, |rest, piece| {
            Some(rest.split_once(piece.as_str())?.1)
        })
    });
    found.is_some()
}
