# checks.sh CHECK: runs as root in a clean root or a guest. The artefact is in the working folder.
set -eu
lists=/etc/stockade/node-lists.env

# is EXPECTED ACTUAL WHAT
is() {
  [ "$1" = "$2" ] || { echo "$3: expected '$1', got '$2'" && exit 1; }
  echo "$3"
}
add() {
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends -o Dpkg::Use-Pty=0 "$@" >/dev/null
}
runs_a_task() {
  "$1" doctor
  is 42 "$("$1" run -- sh -c 'echo $((6 * 7))')" 'a task runs'
}

# package_works REINSTALL REMOVE: what both packages promise, once installed. The arguments are commands.
package_works() {
  runs_a_task stockade
  is "600 $(cat /usr/share/stockade/node-lists.env)" "$(stat -c %a $lists) $(cat $lists)" 'a first installation has safe lists'
  is '600 600' "$(stat -c %a /etc/stockade/node.env /etc/stockade/server.env | xargs)" 'only root reads the settings'
  is '700 stockade-server' "$(stat -c '%a %U' /var/lib/stockade-server)" 'the server has a user and a folder'
  is stockade-node "$(id -un stockade-node)" 'the node has a user'
  is 'disabled disabled' "$(systemctl is-enabled stockade-server stockade-node | xargs)" 'no unit is enabled'
  echo edited | tee $lists >/etc/stockade/node.env
  $1 >/dev/null
  is 'edited edited' "$(cat $lists /etc/stockade/node.env | xargs)" 'an upgrade keeps edited settings'
  rm $lists
  $1 >/dev/null
  is absent "$([ -e $lists ] || echo absent)" 'an upgrade adds no lists'
  touch $lists /var/lib/stockade-server/decoy
  $2 >/dev/null
  is /var/lib/stockade-server/decoy "$(ls $lists /usr/bin/stockade /var/lib/stockade-server/decoy 2>/dev/null)" \
    "removal takes the command and the lists, and keeps the server's folder"
}

case $1 in
archive)
  tar -xzf stockade-*.tar.gz -C /opt
  uname -r
  runs_a_task /opt/stockade-*/stockade
  ;;
units)
  # After `archive`, in a guest with systemd.
  (steps=$PWD/steps.sh && cd /opt/stockade-* && . "$steps")
  systemctl start stockade-server
  until [ -e /var/lib/stockade-server/env ]; do sleep 1; done
  . /var/lib/stockade-server/env
  echo "STOCKADE_JOIN=$(stockade fleet invite)" >>/etc/stockade/node.env
  systemctl start stockade-node
  until stockade fleet list | grep -qw 'ready\|quarantined'; do sleep 5; done
  is 42 "$(stockade run -- sh -c 'echo $((6 * 7))')" "a task runs on a fleet from the archive's units"
  ;;
old-glibc)
  tar -xzf stockade-*.tar.gz
  is "glibc $2" "$(./stockade-*/stockade run -- getconf GNU_LIBC_VERSION)" "a task runs with glibc $2"
  ;;
deb)
  add ./stockade_*.deb
  package_works "dpkg --install $(echo stockade_*.deb)" 'dpkg --purge stockade'
  ;;
rpm)
  # These come from Debian, so rpm's database does not know that its requirements are met.
  add rpm systemd
  rpm --install --nodeps stockade-*.rpm
  is '' "$(rpm --verify --nodeps stockade)" 'the files are as packaged'
  package_works "rpm --reinstall --nodeps $(echo stockade-*.rpm)" 'rpm --erase stockade'
  is $lists.rpmsave "$(ls $lists.rpmsave)" 'removal saves edited lists'
  ;;
wheel)
  add python3-venv
  python3 -m venv /opt/venv
  /opt/venv/bin/pip install --quiet --no-index --find-links dependencies ./stockade-*.whl
  is '' "$(command -v stockade)" 'no binary is on PATH'
  for example in *.py; do
    is 42 "$(/opt/venv/bin/python "$example")" "the example in ${example%.py} runs"
  done
  runs_a_task /opt/venv/bin/stockade
  ;;
*) echo "there is no check '$1'" && exit 1 ;;
esac
