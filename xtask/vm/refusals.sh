# Runs in the guest, as root: takes guards away from the host, and expects refusals that name them.
set -eu

# refused TEXT COMMAND...: both `run` and `doctor`, started through COMMAND, must fail and say TEXT.
refused() {
  text=$1 && shift
  for case in '125 run -- echo started' '1 doctor'; do
    status=0
    said=$("$@" /usr/local/bin/stockade ${case#* } 2>&1) || status=$?
    case "$status $said" in
    *started*) ;;
    "${case%% *} "*"$text"*) continue ;;
    esac
    echo "expected a refusal with '$text', got status $status: $said"
    exit 1
  done
  echo "refused, with '$text'"
}

# Root needs no set-up, with or without systemd.
test "$(/usr/local/bin/stockade run -- echo started)" = started

refused 'cgroup' unshare --mount sh -c 'umount -R /sys/fs/cgroup && exec "$@"' sh
refused 'cgroup' setpriv --reuid=1600 --regid=1600 --clear-groups

# A filter that answers landlock_create_ruleset as a kernel without Landlock does.
refused 'CONFIG_SECURITY_LANDLOCK' python3 -c '
import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 + 38), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])'

# What systemd gave users before version 252. The fix that `doctor` prints must mend it.
# One guest is enough, and the one with the package is the slowest.
if [ -d /run/systemd/system ] && [ ! -e package.sh ]; then
  as_tester() { su --login tester --command "$*"; }
  restart_manager() { systemctl daemon-reload && systemctl restart "user@$(id -u tester).service"; }
  sudo() { "$@"; }
  # Otherwise logind stops the manager a while after each logout.
  loginctl enable-linger tester
  mkdir -p /etc/systemd/system/user@.service.d
  printf '[Service]\nDelegate=\nDelegate=pids memory\n' >/etc/systemd/system/user@.service.d/00-old.conf
  restart_manager
  refused '`cpu`' as_tester
  eval "$(as_tester stockade doctor | sed -n 's/.*Run `\(sudo mkdir.*\)`, and reboot.*/\1/p')"
  restart_manager
  test "$(as_tester stockade run -- echo started)" = started
fi

echo 0 >/proc/sys/user/max_user_namespaces
refused 'user.max_user_namespaces' env
