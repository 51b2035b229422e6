# shellcheck shell=bash
# Sourced by run: installs the cluster's programs, and skips what is there.

# shellcheck source=../../.ci/packages
. ../../.ci/packages

# None of these packages has a service.
debian runc containernetworking-plugins iptables iproute2 openssl procps python3 tzdata
conda cluster kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd kubernetes-helm
conda cluster-postgres postgresql

# containerd's would start one, so it is only unpacked.
if [ ! -d "$tools/containerd" ]; then
	apt-get update -qq
	(cd "$work" && apt-get download -qq -o APT::Sandbox::User=root containerd && dpkg-deb -x containerd_*.deb containerd)
	mv "$work/containerd" "$tools/containerd"
fi

export PATH=$tools/cluster/bin:$tools/containerd/usr/bin:$PATH:/usr/sbin
postgres=$tools/cluster-postgres
