//! Disks with a volatile write cache, which QEMU reaches by the NBD protocol.
//!
//! A disk in a file of the host would keep every write that the guest had sent to it.
//! These drives keep a write for certain only once the guest has flushed it.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rand::{RngExt, rngs::StdRng};

const SECTOR: usize = 512;

const GREETING: &[u8] = b"NBDMAGICIHAVEOPT\0\x03";
const OPTION_EXPORT_NAME: u32 = 1;
const OPTION_REPLY: u64 = 0x0003_e889_0455_65a9;
const UNSUPPORTED: u32 = (1 << 31) + 1;
/// The export has flags, and takes flushes.
const EXPORT_FLAGS: u16 = 0b101;
const REPLY: u32 = 0x6744_6698;
const READ: u16 = 0;
const WRITE: u16 = 1;
const FLUSH: u16 = 3;

/// Drives on one power supply.
pub struct Drives {
    state: Mutex<State>,
    answering_again: Condvar,
}

struct State {
    drives: Vec<Drive>,
    /// The power fails in place of this many flushes from now. At zero it has failed.
    flushes_left: u64,
    /// Whether drives without power answer as if they had it, and keep nothing.
    pretending: bool,
}

struct Drive {
    /// What a read sees.
    seen: Vec<u8>,
    /// What the last flush left.
    flushed: Vec<u8>,
    /// The writes since then, with their offsets.
    cached: Vec<(usize, Vec<u8>)>,
}

impl Drives {
    /// `count` drives that each start as this image.
    pub fn new(image: &[u8], count: usize) -> Self {
        let drive = |_| Drive {
            seen: image.to_vec(),
            flushed: image.to_vec(),
            cached: Vec::new(),
        };
        Self {
            state: Mutex::new(State {
                drives: (0..count).map(drive).collect(),
                flushes_left: u64::MAX,
                pretending: false,
            }),
            answering_again: Condvar::new(),
        }
    }

    /// Cuts the power instead of carrying out the `flushes`th flush from now, or at once for 0.
    pub fn cut_at(&self, flushes: u64) {
        let mut state = self.state();
        state.flushes_left = state.flushes_left.min(flushes);
    }

    pub fn have_power(&self) -> bool {
        self.state().flushes_left > 0
    }

    /// Lets the requests through that have waited since the cut, so that the guest can unmount.
    pub fn pretend(&self) {
        self.state().pretending = true;
        self.answering_again.notify_all();
    }

    /// Brings the power back. Each cached sector has survived with this chance. Gives how many did not.
    pub fn restart(&self, chance: f64, random: &mut StdRng) -> usize {
        let (mut state, mut dropped) = (self.state(), 0);
        (state.flushes_left, state.pretending) = (u64::MAX, false);
        for drive in &mut state.drives {
            for (offset, data) in std::mem::take(&mut drive.cached) {
                for (at, sector) in (offset..).step_by(SECTOR).zip(data.chunks(SECTOR)) {
                    match random.random_bool(chance) {
                        true => overwrite(&mut drive.flushed, at, sector),
                        false => dropped += 1,
                    }
                }
            }
            drive.seen.clone_from(&drive.flushed);
        }
        dropped
    }

    /// Serves one drive until QEMU goes away.
    pub fn serve(&self, index: usize, mut qemu: UnixStream) -> io::Result<()> {
        let bytes = self.state().drives.get(index).map_or(0, |it| it.seen.len());
        greet(&mut qemu, bytes as u64)?;
        loop {
            let _magic_and_flags: [u8; 6] = take(&mut qemu)?;
            let command = u16::from_be_bytes(take(&mut qemu)?);
            let cookie: [u8; 8] = take(&mut qemu)?;
            let offset = u64::from_be_bytes(take(&mut qemu)?) as usize;
            let mut data = vec![0; u32::from_be_bytes(take(&mut qemu)?) as usize];
            if command == WRITE {
                qemu.read_exact(&mut data)?;
            }
            if let Some(answer) = self.carry_out(index, command, offset, data) {
                qemu.write_all(&[&REPLY.to_be_bytes()[..], &[0; 4], &cookie, &answer].concat())?;
            }
        }
    }

    fn carry_out(&self, index: usize, command: u16, at: usize, data: Vec<u8>) -> Option<Vec<u8>> {
        let mut state = self.state();
        state.flushes_left = state.flushes_left.saturating_sub((command == FLUSH).into());
        let is_dead = |state: &mut State| state.flushes_left == 0 && !state.pretending;
        let mut state = self.answering_again.wait_while(state, is_dead).ok()?;
        let has_power = state.flushes_left > 0;
        let drive = state.drives.get_mut(index)?;
        match command {
            READ => return Some(drive.seen.get(at..at + data.len())?.to_vec()),
            WRITE => {
                overwrite(&mut drive.seen, at, &data);
                drive.cached.extend(has_power.then_some((at, data)));
            }
            FLUSH if !has_power => {}
            FLUSH => {
                for (at, data) in drive.cached.drain(..) {
                    overwrite(&mut drive.flushed, at, &data);
                }
            }
            _ => return None,
        }
        Some(Vec::new())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Declines every option but the plainest way to choose an export.
fn greet(qemu: &mut UnixStream, bytes: u64) -> io::Result<()> {
    qemu.write_all(GREETING)?;
    let _flags: [u8; 4] = take(qemu)?;
    loop {
        let _magic: [u8; 8] = take(qemu)?;
        let option = u32::from_be_bytes(take(qemu)?);
        let mut data = vec![0; u32::from_be_bytes(take(qemu)?) as usize];
        qemu.read_exact(&mut data)?;
        if option == OPTION_EXPORT_NAME {
            qemu.write_all(&bytes.to_be_bytes())?;
            return qemu.write_all(&EXPORT_FLAGS.to_be_bytes());
        }
        qemu.write_all(&OPTION_REPLY.to_be_bytes())?;
        qemu.write_all(
            [option, UNSUPPORTED, 0]
                .map(u32::to_be_bytes)
                .as_flattened(),
        )?;
    }
}

fn take<const N: usize>(qemu: &mut UnixStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    qemu.read_exact(&mut bytes).map(|()| bytes)
}

fn overwrite(image: &mut [u8], at: usize, data: &[u8]) {
    if let Some(place) = image.get_mut(at..at + data.len()) {
        place.copy_from_slice(data);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_cut_keeps_only_what_was_flushed_before_it() {
        let drives = Drives::new(&[0; 2], 1);
        let ask = |command, at, data: &[u8]| drives.carry_out(0, command, at, data.to_vec());
        drives.cut_at(2);
        drives.pretend();
        for (at, byte) in [(0, 1), (1, 2), (0, 3)] {
            ask(WRITE, at, &[byte]).unwrap();
            ask(FLUSH, 0, &[]).unwrap();
        }
        assert_eq!(ask(READ, 0, &[0; 2]).unwrap(), [3, 2]);
        assert_eq!(drives.restart(0.0, &mut StdRng::seed_from_u64(0)), 1);
        assert_eq!(ask(READ, 0, &[0; 2]).unwrap(), [1, 0]);
    }
}
