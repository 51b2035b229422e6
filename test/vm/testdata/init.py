#!/usr/bin/python3 -IS
"""PID 1 of a machine that only serves, and so boots in a fraction of systemd's time.

Its variables come from the kernel's command line. It answers on the console.
"""

import fcntl
import os
import socket
import sqlite3
import struct
import subprocess
import time

SIOCSIFFLAGS, SIOCSIFADDR, UP = 0x8914, 0x8916, 1

os.environ.update(PATH="/usr/bin:/usr/sbin", SEALBOX_HOME="/var/lib/sealbox")
SET_UP = """
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mountpoint -q /dev || mount -t devtmpfs dev /dev
mkdir -p /dev/shm
modprobe virtio_net
[ -e $SEALBOX_HOME ] || echo "token: $(sealbox token create --tenant test) key: $(sealbox key public) end"
"""
subprocess.run(["sh", "-ec", SET_UP], check=True)
with socket.socket() as control:
    address = struct.pack("16sH2x4s16x", b"eth0", socket.AF_INET, socket.inet_aton("10.0.2.15"))
    fcntl.ioctl(control, SIOCSIFADDR, address)
    for device in b"lo", b"eth0":
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", device, UP))

os.environ.update(SEALBOX_TIMEOUT="5m", SEALBOX_LOG_LEVEL="warn")
server = subprocess.Popen(["sealbox", "serve", "--listen", "0.0.0.0:8080"])
while server.poll() is None:
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 8080)) == 0:
            break
    time.sleep(0.5)

if os.environ["READER"] == "true":  # as a backup would be, but it never ends
    database = sqlite3.connect("file:/var/lib/sealbox/sealbox.db?mode=ro", uri=True, isolation_level=None)
    database.execute("BEGIN")
    database.execute("SELECT count(*) FROM ledger").fetchone()
print("booted", flush=True)
server.wait()
