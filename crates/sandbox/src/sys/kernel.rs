//! Single calls that take a structure or have no wrapper.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::__c_anonymous_ifr_ifru as Setting;

/// The kernel's Landlock ABI version.
pub(crate) fn landlock_abi() -> io::Result<u32> {
    const QUERY_VERSION: u32 = 1;
    // SAFETY: a version query takes no structure and returns no descriptor.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0_usize,
            0_usize,
            QUERY_VERSION,
        )
    };
    u32::try_from(version).map_err(|_| io::Error::last_os_error())
}

/// Adds `MOUNT_ATTR_*` flags to a mount, and maps its owners through the user namespace `idmap`.
pub(crate) fn set_mount_attributes(
    mount: BorrowedFd<'_>,
    flags: u64,
    idmap: Option<BorrowedFd<'_>>,
    recursive: bool,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: 0,
        userns_fd: idmap.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    };
    let lookup = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path and the structure outlive the call, and the size is the structure's.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            lookup,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    })
}

/// Brings up a network interface of the namespace that `socket` belongs to.
pub(crate) fn raise_interface(socket: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    let value = Setting {
        ifru_flags: libc::IFF_UP as libc::c_short,
    };
    configure_interface(socket, name, libc::SIOCSIFFLAGS, value)
}

/// Gives an interface, or an alias of one, this address alone and not its whole network.
pub(crate) fn set_interface_address(
    socket: BorrowedFd<'_>,
    name: &str,
    address: Ipv4Addr,
) -> io::Result<()> {
    [
        (libc::SIOCSIFADDR, address),
        (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST),
    ]
    .into_iter()
    .try_for_each(|(operation, address)| {
        // A `sockaddr_in`: the port, then the address.
        let [a, b, c, d] = address.octets().map(|octet| octet as libc::c_char);
        let sa_data = [0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
        let ifru_addr = libc::sockaddr {
            sa_family: libc::AF_INET as libc::sa_family_t,
            sa_data,
        };
        configure_interface(socket, name, operation, Setting { ifru_addr })
    })
}

fn configure_interface(
    socket: BorrowedFd<'_>,
    name: &str,
    operation: libc::c_ulong,
    value: Setting,
) -> io::Result<()> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: value,
    };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    // SAFETY: each of these operations reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), operation as _, &raw const request) }.into())
}

pub(super) fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
