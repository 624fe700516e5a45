//! Reads UTF-16 as UTF-8, so that every detector sees one encoding.

/// A streaming decoder.
pub(crate) struct Utf16 {
    unit: fn([u8; 2]) -> u16,
    odd_byte: Option<u8>,
}

impl Utf16 {
    /// A decoder, if `head` has a byte-order mark or starts like ASCII in UTF-16.
    pub(crate) fn detect(head: &[u8]) -> Option<Self> {
        let unit = match head {
            [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0, ..] => u16::from_le_bytes,
            [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => u16::from_be_bytes,
            _ => return None,
        };
        Some(Self {
            unit,
            odd_byte: None,
        })
    }

    /// Decodes the next bytes. No detector looks for a character that needs two units, so each
    /// half becomes U+FFFD.
    pub(crate) fn decode(&mut self, bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        for &byte in bytes {
            match self.odd_byte.take() {
                None => self.odd_byte = Some(byte),
                Some(first) => {
                    let unit = (self.unit)([first, byte]);
                    text.push(char::from_u32(unit.into()).unwrap_or(char::REPLACEMENT_CHARACTER));
                }
            }
        }
        text
    }
}
