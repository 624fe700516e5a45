//! Limits on how much is read.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

/// A number of bytes that several readers draw on.
pub(crate) struct Allowance {
    left: Cell<u64>,
    complaint: &'static str,
}

/// A reader that fails once its allowance is spent.
pub(crate) struct Metered<R> {
    source: R,
    allowance: Rc<Allowance>,
}

impl Allowance {
    pub(crate) fn new(bytes: u64, complaint: &'static str) -> Rc<Self> {
        Rc::new(Self {
            left: Cell::new(bytes),
            complaint,
        })
    }

    pub(crate) fn set(&self, bytes: u64) {
        self.left.set(bytes);
    }

    pub(crate) fn meter<R>(self: &Rc<Self>, source: R) -> Metered<R> {
        Metered {
            source,
            allowance: self.clone(),
        }
    }
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Allowance { left, complaint } = &*self.allowance;
        if left.get() == 0 {
            return Err(io::Error::other(*complaint));
        }
        let length = self.source.read(buffer)?;
        left.set(left.get().saturating_sub(length as u64));
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
