//! Quick tests that rule out most of a page.

/// The first two letters of some names, in either case. Other bytes may pass for letters.
pub(super) struct Starts([u32; 32]);

impl Starts {
    pub(super) const ANY: Self = Self([u32::MAX; 32]);

    pub(super) const fn of(names: &[&str]) -> Self {
        Self([0; 32]).and(names)
    }

    #[expect(clippy::indexing_slicing, reason = "runs at compile time")]
    pub(super) const fn and(mut self, mut names: &[&str]) -> Self {
        while let [name, rest @ ..] = names {
            let name = name.as_bytes();
            self.0[name[0] as usize % 32] |= 1 << (name[1] % 32);
            names = rest;
        }
        self
    }

    /// False only if `text` starts with none of the names.
    #[inline]
    pub(super) fn admit(&self, text: &[u8]) -> bool {
        let [first, second, ..] = *text else {
            return true;
        };
        let seconds = self.0.get(usize::from(first % 32));
        seconds.is_none_or(|seconds| seconds >> (second % 32) & 1 != 0)
    }
}

/// The offset of the first `one` or `other` in `text`.
///
/// In markup it is mostly a few bytes away, where arithmetic is quicker than a call of `memchr`.
#[inline]
pub(super) fn find_near(one: u8, other: u8, text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut skipped = 0;
    for &word in text.as_chunks().0.iter().take(3) {
        // The lowest bit that is set belongs to the first byte that is equal.
        let equal = |byte: u8| {
            let difference = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match equal(one) | equal(other) {
            0 => skipped += word.len(),
            found => return Some(skipped + found.trailing_zeros() as usize / 8),
        }
    }
    Some(skipped + memchr::memchr2(one, other, text.get(skipped..)?)?)
}
