#!/bin/sh
# usage: deps.sh check|install|list GROUP...
# Finds what the named groups need and this machine lacks, and names or installs its Debian package.
# `list` names all of their packages.
set -eu

PATH=$PATH:/usr/sbin:/sbin

# Group, package, and how to tell that it is there.
needs() {
    cat <<END
build gcc                  program ${CC:-cc}
build libc6-dev            file    /usr/include/stdio.h
build clang                program ${CLANG:-clang}
build bpftool              program ${BPFTOOL:-bpftool}
build pkg-config           program ${PKG_CONFIG:-pkg-config}
build liburing-dev         library liburing
build libconfig-dev        library libconfig
build libbpf-dev           library libbpf
build libevent-dev         library libevent
build libc-ares-dev        library libcares
build libssl-dev           library openssl
build libseccomp-dev       library libseccomp
build libjansson-dev       library jansson
build libxxhash-dev        library libxxhash
run   python3              module  http.server
run   curl                 program curl
test  libcmocka-dev        library cmocka
test  python3-pytest       module  pytest
test  python3-pytest-xdist module  xdist
test  python3-seccomp      module  seccomp
test  iproute2             program ip
test  nftables             program nft
test  ethtool              program ethtool
test  dnsmasq-base         program dnsmasq
test  prometheus           program promtool
test  tmux                 program tmux
test  mandoc               program mandoc
test  strace               program strace
test  iperf3               program iperf3
test  redis-server         program redis-server
test  redis-tools          program redis-benchmark
test  postgresql           file    /usr/lib/postgresql/*/bin/initdb
test  mariadb-server-core  program mariadbd
test  mariadb-client-core  program mariadb
test  galera-4             file    /usr/lib/galera/libgalera_smm.so
test  libclang-rt-dev      file    /usr/lib/llvm-*/lib/clang/*/lib/linux/libclang_rt.fuzzer-*.a
test  openssl              program openssl
test  gnutls-bin           program gnutls-cli
test  python3-cryptography module  cryptography
test  git                  program git
test  chromium             program chromium
lint  clang-format         program clang-format
lint  clang-tidy           program clang-tidy
lint  python3-flake8       module  flake8
lint  python3-mypy         module  mypy
lint  shellcheck           program shellcheck
image make                 program make
image ca-certificates      file    /etc/ssl/certs/ca-certificates.crt
deploy podman              program podman
deploy crun                program crun
deploy runc                program runc
deploy containerd          program containerd
deploy containernetworking-plugins file /usr/lib/cni/bridge
deploy catatonit           program catatonit
deploy iptables            program iptables
deploy iproute2            program ip
deploy lld                 program ld.lld
deploy mmdebstrap          program mmdebstrap
deploy qemu-user-static    program qemu-aarch64-static
deploy python3-pytest      module  pytest
deploy python3-pytest-xdist module xdist
deploy curl                program curl
deploy openssl             program openssl
deploy python3-yaml        module  yaml
kernel qemu-system-x86     program qemu-system-x86_64
kernel busybox-static      file    /usr/share/doc/busybox-static
kernel cpio                program cpio
bench sockperf             program sockperf
peers haproxy              program haproxy
peers nginx                program nginx
peers libnginx-mod-stream  file    /usr/lib/nginx/modules/ngx_stream_module.so
END
}

is_present() {
    # shellcheck disable=SC2086 # A file's name may be a pattern.
    case $1 in
    program) command -v "${2%% *}" ;;
    library) "${PKG_CONFIG:-pkg-config}" --exists "$2" ;;
    module) "${PYTHON:-/usr/bin/python3}" -c "import $2" ;;
    file) ls $2 ;;
    esac >/dev/null 2>&1
}

action=$1
shift
groups=" $* "
if [ "$action" = list ]; then
    needs | while read -r group package _; do
        case $groups in *" $group "*) echo "$package" ;; esac
    done
    exit
fi
missing=$(needs | while read -r group package kind name; do
    case $groups in *" $group "*) is_present "$kind" "$name" || printf ' %s' "$package" ;; esac
done)
[ -n "$missing" ] || exit 0

if [ "$action" = check ] || ! command -v apt-get >/dev/null; then
    echo "Missing packages, by their Debian names:$missing" >&2
    echo "Install them, or on Debian run: make deps FOR=\"$*\"" >&2
    exit 1
fi

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing with ${sudo:+sudo }apt-get:$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086 # One argument for each package.
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
