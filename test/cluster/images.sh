#!/usr/bin/env bash
# images.sh FOLDER SEALBOX POSTGRES_PREFIX
# Writes the cluster's images as tarballs, from this machine's own files, so
# that no registry is needed. They follow the Dockerfiles in deploy/images.
set -euo pipefail
out=$1 sealbox=$2 postgres=$3
root=$out/root

begin() {
	mkdir -p "$root"/{etc,usr/{bin,lib,lib64,local/bin}}
	for folder in bin lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
}

# add PATH... copies files and folders to the same paths, with the libraries that they load.
add() {
	local library
	tar -C / -c "${@#/}" | tar -C "$root" -x
	find "$@" -type f \( -perm -u+x -o -name '*.so*' \) -print0 | { xargs -0r ldd 2>/dev/null || true; } |
		awk '/^\t/ { for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' | sort -u |
		while read -r library; do [ -e "$root$library" ] || install -D "$library" "$root$library"; done
}

programs() { dpkg -L "$@" | sed -nE 's,^(/usr)?/bin/(.+),/usr/bin/\2,p'; }

user() {
	printf 'root:x:0:0::/root:/bin/sh\n%s:x:%s:%s::%s:/bin/bash\n' "$1" "$2" "$2" "$3" >"$root/etc/passwd"
	printf 'root:x:0:\n%s:x:%s:\n' "$1" "$2" >"$root/etc/group"
}

# finish NAME CONFIG packs the root in the format of `docker save`.
finish() {
	tar -C "$root" -cf "$out/layer.tar" .
	printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$(go env GOARCH)" "$2" "$(openssl dgst -sha256 -r "$out/layer.tar" | cut -c1-64)" >"$out/config.json"
	printf '[{"Config":"config.json","RepoTags":["localhost/%s:test"],"Layers":["layer.tar"]}]' "$1" >"$out/manifest.json"
	tar -C "$out" --remove-files -cf "$out/$1.tar" manifest.json config.json layer.tar
	rm -rf "$root"
}

begin
add /usr/bin/sleep
finish pause '{"Entrypoint":["/usr/bin/sleep","infinity"],"User":"65535"}'

begin
install "$sealbox" "$root/usr/local/bin/sealbox"
finish sealbox '{"Entrypoint":["/usr/local/bin/sealbox"],"User":"65532:65532","Env":["PATH=/usr/local/bin"]}'

begin
python=$(realpath /usr/bin/python3)
# shellcheck disable=SC2046
add /usr/bin/python3 "$python" "/usr/lib/${python##*/}" "/etc/${python##*/}" /usr/lib/locale/C.utf8 /usr/share/zoneinfo \
	/usr/lib/*-linux-gnu/libgcc_s.so.1 $(programs bash dash coreutils grep sed)
rm -rf "$root/usr/lib/${python##*/}"/{test,config-*}
user sandbox 1000 /home/sandbox
mkdir -p "$root"/{workspace,home/sandbox,tmp,run/sealbox}
mkdir -m 700 "$root/root"
ln -s /workspace "$root/home/user"
install "$sealbox" "$root/usr/local/bin/sealbox"
finish sealbox-box '{"Env":["PATH=/usr/local/bin:/usr/bin:/bin"]}'

begin
add "$postgres"/bin/{postgres,initdb,pg_isready} "$postgres"/lib/{plpgsql,dict_snowball}.so "$postgres"/share /usr/bin/{sh,dash,mv,rm}
user postgres 999 /var/lib/postgresql
finish postgres "{\"Env\":[\"PATH=$postgres/bin:/usr/bin\"],\"StopSignal\":\"SIGINT\"}"
