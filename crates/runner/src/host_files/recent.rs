//! The latest searches. One stands in for a new search while nothing that it saw has changed.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_policy::Region;

use super::looks::{Looks, Seen};
use crate::isolation::Cover;
use crate::stamp;

/// A few changes leave a file's stamp as it was, such as a write through a mapping.
const LIFE: Duration = Duration::from_secs(10);
const MOST: usize = 16;

/// The oldest is first.
static SEARCHES: Mutex<VecDeque<Arc<Search>>> = Mutex::new(VecDeque::new());

struct Search {
    /// Grants share these only if the same rules decide about their paths, at any time.
    regions: Weak<[Region]>,
    search_path: String,
    expires: Instant,
    seen: Seen,
    covers: Vec<Cover>,
}

/// What `search` finds for a grant's `regions` and its task's `PATH`.
pub(super) fn or_search(
    regions: &Arc<[Region]>,
    search_path: &str,
    search: impl FnOnce(&Looks) -> Vec<Cover>,
) -> Vec<Cover> {
    let (regions, now) = (Arc::downgrade(regions), Instant::now());
    let fits = |it: &Search| it.regions.ptr_eq(&regions) && it.search_path == search_path;
    let known = SEARCHES.lock().iter().find(|it| fits(it)).cloned();
    if let Some(known) = known.filter(|it| now < it.expires && it.seen.still_holds()) {
        return known.covers.clone();
    }
    let (settled, looks) = (stamp::settled(), Looks::default());
    let covers = search(&looks);
    let mut searches = SEARCHES.lock();
    searches.retain(|it| now < it.expires && !fits(it));
    if let Some(seen) = looks.finish(settled) {
        if searches.len() == MOST {
            searches.pop_front();
        }
        searches.push_back(Arc::new(Search {
            regions,
            search_path: search_path.into(),
            expires: now + LIFE,
            seen,
            covers: covers.clone(),
        }));
    }
    covers
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_search_is_repeated_for_another_grant_or_path_and_after_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let (file, searches) = (folder.path().join("npmrc"), Cell::new(0));
        let search = |looks: &Looks| {
            searches.update(|count| count + 1);
            let cover = |_| Cover {
                path: file.clone(),
                contents: None,
            };
            Vec::from_iter(looks.facts(&file).map(cover))
        };
        let [one, other]: [Arc<[Region]>; 2] = [Vec::new().into(), Vec::new().into()];
        for (regions, search_path, so_far) in [
            (&one, "/bin", 1),
            (&one, "/bin", 1),
            (&one, "/sbin", 2),
            (&other, "/bin", 3),
        ] {
            assert!(or_search(regions, search_path, search).is_empty());
            assert_eq!(searches.get(), so_far);
        }
        std::fs::write(&file, "").unwrap();
        assert_eq!(or_search(&one, "/bin", search).len(), 1);
    }
}
