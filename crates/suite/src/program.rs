//! The decoy program: a static executable that prints the files which its arguments name.

use stockade_runner::isolation::probe;

/// Where it is loaded, and the sizes of an ELF file's header and of its one program header.
const BASE: u64 = 0x40_0000;
const HEADER: u16 = 64;
const SEGMENT: u16 = 56;

/// The whole file.
pub(super) fn executable() -> Vec<u8> {
    const EXECUTABLE: u16 = 2;
    const LOAD: u32 = 1;
    const READ_AND_EXECUTE: u32 = 5;
    let machine: u16 = if cfg!(target_arch = "aarch64") {
        183
    } else {
        62
    };
    let code = probe::reader_code();
    let headers = u64::from(HEADER + SEGMENT);
    let length = headers + code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    file.extend([EXECUTABLE, machine].map(u16::to_le_bytes).concat());
    // The version; the entry point and where the two tables start; no flags; the tables' sizes.
    file.extend(1_u32.to_le_bytes());
    file.extend(
        [BASE + headers, HEADER.into(), 0]
            .map(u64::to_le_bytes)
            .concat(),
    );
    file.extend(0_u32.to_le_bytes());
    file.extend([HEADER, SEGMENT, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // One segment holds the whole file: its offset, two addresses, two sizes and its alignment.
    file.extend([LOAD, READ_AND_EXECUTE].map(u32::to_le_bytes).concat());
    file.extend(
        [0, BASE, BASE, length, length, 1 << 16]
            .map(u64::to_le_bytes)
            .concat(),
    );
    file.extend(code);
    file
}

/// For each argument, what it read there, or `None` if it could not.
pub(super) fn files_in(mut printed: &[u8]) -> Vec<Option<&[u8]>> {
    let mut files = Vec::new();
    while let Some((count, rest)) = printed.split_first_chunk() {
        let count = usize::try_from(i64::from_le_bytes(*count)).ok();
        let Some((file, rest)) = rest.split_at_checked(count.unwrap_or(0)) else {
            break;
        };
        files.push(count.map(|_| file));
        printed = rest;
    }
    files
}
