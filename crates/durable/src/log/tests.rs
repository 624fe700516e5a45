use std::{fs, io::ErrorKind};

use super::*;

const AHEAD: u64 = 64;

fn records(log: &Log) -> Vec<String> {
    let mut all = Vec::new();
    let collect = |record: &[u8]| {
        all.push(String::from_utf8(record.to_vec()).unwrap());
        Ok(ControlFlow::Continue(()))
    };
    log.read(log.start()..log.end(), collect).unwrap();
    all
}

fn reopened(folder: &Path) -> io::Result<Vec<String>> {
    Log::open(folder, AHEAD).map(|log| records(&log))
}

fn new_log() -> (tempfile::TempDir, Log) {
    let folder = tempfile::tempdir().unwrap();
    let log = Log::create(folder.path(), AHEAD).unwrap();
    (folder, log)
}

fn flip(log: &Log, at: Position) {
    let path = log.segments.path(at.segment);
    let mut bytes = fs::read(&path).unwrap();
    bytes[at.offset as usize] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_record_that_is_cut_short_anywhere_is_dropped() {
    let (folder, log) = new_log();
    let kept = log.append(b"kept").unwrap();
    log.sync(kept).unwrap();
    let end = log.append(b"torn").unwrap();
    let path = log.segments.path(0);
    let bytes = fs::read(&path).unwrap();
    for length in kept.offset..end.offset {
        fs::write(&path, &bytes[..length as usize]).unwrap();
        assert_eq!(reopened(folder.path()).unwrap(), ["kept"]);
    }
    fs::write(&path, bytes).unwrap();
    assert_eq!(reopened(folder.path()).unwrap(), ["kept", "torn"]);
}

#[test]
fn records_behind_a_torn_one_never_come_back() {
    let (folder, log) = new_log();
    let kept = log.append(b"kept").unwrap();
    log.sync(kept).unwrap();
    log.append(b"torn").unwrap();
    log.append(b"same segment").unwrap();
    log.roll().unwrap();
    log.append(b"next segment").unwrap();
    flip(&log, kept);

    let log = Log::open(folder.path(), 0).unwrap();
    log.append(b"anew").unwrap();
    assert_eq!(reopened(folder.path()).unwrap(), ["kept", "anew"]);
}

#[test]
fn damage_to_a_synced_record_is_not_taken_for_a_torn_tail() {
    for rolls in [false, true] {
        let (folder, log) = new_log();
        log.append(b"first").unwrap();
        if rolls {
            log.roll().unwrap();
        }
        log.sync(log.append(b"second").unwrap()).unwrap();
        log.append(b"third").unwrap();
        flip(&log, Position::default());
        let refusal = reopened(folder.path()).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidData);
        flip(&log, Position::default());
        assert_eq!(reopened(folder.path()).unwrap().len(), 3);
    }
}

#[test]
fn only_the_oldest_segments_may_go() {
    let (folder, log) = new_log();
    let starts = ["a", "b", "c", "d"].map(|record| {
        log.append(record.as_bytes()).unwrap();
        log.roll().unwrap()
    });
    log.remove_before(starts[0]).unwrap();
    assert_eq!(reopened(folder.path()).unwrap(), ["b", "c", "d"]);
    for segment in [2, 4] {
        let (path, aside) = (log.segments.path(segment), folder.path().join("aside"));
        fs::rename(&path, &aside).unwrap();
        let refusal = reopened(folder.path()).unwrap_err();
        assert!(refusal.to_string().contains("missing"), "{refusal}");
        fs::rename(aside, path).unwrap();
    }
}

#[test]
fn after_a_failed_write_nothing_more_is_acknowledged() {
    let (_folder, log) = new_log();
    let unsynced = log.append(b"first").unwrap();
    let read_only = Arc::new(File::open(log.segments.path(0)).unwrap());
    let writable = std::mem::replace(&mut log.tail.lock().file, read_only);
    log.append(b"second").unwrap_err();
    log.tail.lock().file = writable;
    log.append(b"third").unwrap_err();
    log.sync(unsynced).unwrap_err();
}
