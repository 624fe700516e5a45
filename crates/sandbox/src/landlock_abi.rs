//! What this kernel's Landlock can do. The mounts and the Landlock layer both depend on it.

use std::io;

use crate::error::{Cause, Error, Result};
use crate::platform::{Facts, LandlockLack};
use crate::switches::{Guard, is_on};
use crate::sys;

/// ABI 1 cannot allow a rename across folders.
const MINIMUM_ABI: u32 = 2;
/// From here on, Landlock refuses connections to unix sockets made outside the sandbox.
pub(crate) const UNIX_SOCKET_ABI: u32 = 9;

/// The kernel's ABI version, if it is new enough.
pub(crate) fn abi() -> Result<u32> {
    judge(sys::landlock_abi())
        .map_err(|(lack, error)| error.hint(Facts::gather().landlock_fix(lack)))
}

fn judge(answer: io::Result<u32>) -> Result<u32, (LandlockLack, Error)> {
    let (lack, message) = match answer {
        Ok(abi) if abi >= MINIMUM_ABI => return Ok(abi),
        Ok(abi) => (LandlockLack::TooOld, format!("ABI {abi} is too old")),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => (
            LandlockLack::SwitchedOff,
            "it is switched off in this kernel".to_owned(),
        ),
        Err(error) => (
            LandlockLack::Absent,
            format!("this kernel lacks it: {error}"),
        ),
    };
    Err((lack, failure(message)))
}

/// Whether the layer will keep a task from the host's unix sockets.
pub(crate) fn guards_unix_sockets() -> bool {
    is_on(Guard::Landlock) && sys::landlock_abi().is_ok_and(|abi| abi >= UNIX_SOCKET_ABI)
}

pub(crate) fn failure(message: impl std::fmt::Display) -> Error {
    Cause::Landlock.error(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_is_refused_with_its_reason() {
        let lack = |answer| judge(answer).unwrap_err().0;
        let error = |errno| Err(io::Error::from_raw_os_error(errno));
        assert_eq!(judge(Ok(2)).unwrap(), 2);
        assert_eq!(lack(Ok(1)), LandlockLack::TooOld);
        assert_eq!(lack(error(libc::EOPNOTSUPP)), LandlockLack::SwitchedOff);
        assert_eq!(lack(error(libc::ENOSYS)), LandlockLack::Absent);
    }
}
