#!/usr/bin/env bash
# image.sh FOLDER builds a Debian 13 machine there, unless this script has already: its disk,
# its kernel, and the ssh key of its users root and alice. It needs root.
set -euo pipefail
out=$1
recipe=$(sha256sum <"$0")
[ "$(cat "$out/recipe" 2>/dev/null)" != "$recipe" ] || exit 0

rm -rf --one-file-system "$out"
mkdir -p "$out"
root=$out/root
packages=(
	linux-image-cloud-amd64 initramfs-tools systemd-sysv udev dbus-user-session libpam-systemd apparmor
	openssh-server sudo python3 runsc docker.io docker-cli
)
mmdebstrap --quiet --variant=apt --include="${packages[*]}" trixie "$root" "${SEALBOX_TEST_DEBIAN:-http://deb.debian.org/debian}"

ssh-keygen -q -t ed25519 -N '' -C '' -f "$out/key"
chroot "$root" useradd --create-home --shell /bin/bash alice
for user in root:/root alice:/home/alice; do
	install -Dm600 "$out/key.pub" "$root${user#*:}/.ssh/authorized_keys"
	chroot "$root" chown -R "${user%:*}:" "${user#*:}"
done
echo 'alice ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/alice"
echo vm >"$root/etc/hostname"
echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
printf '[Match]\nName=e*\n[Network]\nDHCP=ipv4\n' >"$root/etc/systemd/network/wired.network"
systemctl=(chroot "$root" systemctl --quiet)
"${systemctl[@]}" enable systemd-networkd.service
# Emulation is slow, so a boot starts only what every test needs.
"${systemctl[@]}" disable docker.service containerd.service
"${systemctl[@]}" mask systemd-networkd-wait-online.service {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer

cp "$root"/boot/vmlinuz-* "$out/kernel"
mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$out/disk" 6G
rm -rf --one-file-system "$root"
echo "$recipe" >"$out/recipe"
