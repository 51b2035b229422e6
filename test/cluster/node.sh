#!/usr/bin/env bash
# node.sh COMMAND... is PID 1 of the cluster's namespaces. It brings up the node
# and runs the command; the cluster ends when that does.
set -euo pipefail
if [ $$ != 1 ] || [ -z "${SEALBOX_TEST_CLUSTER:-}" ]; then
	echo "node.sh rearranges mounts and the network: start it through test/cluster/run" >&2
	exit 1
fi
work=$SEALBOX_TEST_CLUSTER
node_ip=10.88.0.1 pods=10.88.0.0/24 services=10.96.0.0/24

private_mounts() {
	local folder controllers
	mount -n --make-rprivate /
	mount -n -t tmpfs tmpfs /run
	mkdir -p "$work"/{lib,log,opt}
	mount --bind "$work/lib" /var/lib
	mount --bind "$work/log" /var/log
	mount --bind "$work/opt" /opt

	# Mounted afresh, each hierarchy has the cluster's own cgroup as its top.
	umount -R /sys/fs/cgroup
	mount -t sysfs sysfs /sys
	mount -o remount,bind,ro /sys
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		[ -n "$controllers" ] || continue
		folder=/sys/fs/cgroup/${controllers#name=}
		mkdir "$folder"
		mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
	done </proc/self/cgroup
	mount --make-rshared /
}

# The kubelet wants these machine-wide values. It is shown them, and can set none.
shield_sysctls() {
	local folder setting
	for folder in /proc/sys/*; do
		[ "$folder" = /proc/sys/net ] || mount --bind -o ro "$folder" "$folder" # net is this namespace's own
	done
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/${setting//\//.}"
		mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
	done
}

# There is no route out of this network.
network() {
	hostname node
	ip link set lo up
	ip link add cni0 address 02:00:00:00:00:01 type bridge
	ip address add "$node_ip/24" dev cni0
	ip link set cni0 up
	ip route add "$services" dev cni0
	mkdir /run/cni
	cat >/run/cni/bridge.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
		  "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
	END
}

# One self-signed certificate is the authority, every server and the administrator.
credentials() {
	cert=/run/cluster.crt key=/run/cluster.key
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout $key -out $cert \
		-subj /O=system:masters/CN=admin -addext "subjectAltName=IP:$node_ip,IP:${services%0/*}1" 2>/dev/null
	export KUBECONFIG=/run/kubeconfig KUBECACHEDIR=/run/kubectl HELM_CACHE_HOME=/run/helm
	(umask 077 && cat >$KUBECONFIG) <<-END
		{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		 "clusters": [{"name": "test", "cluster": {"server": "https://$node_ip:6443", "certificate-authority": "$cert"}}],
		 "users": [{"name": "test", "user": {"client-certificate": "$cert", "client-key": "$key"}}],
		 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}
	END
}

start() { "$@" >"/var/log/$1.log" 2>&1 </dev/null & }

await() {
	local deadline=$((SECONDS + 120))
	until "$@" >/var/log/await.log 2>&1; do
		if ((SECONDS > deadline)); then
			echo "gave up waiting for: $*" >&2
			cat /var/log/await.log >&2
			exit 1
		fi
		sleep 0.5
	done
}

control_plane() {
	start etcd --data-dir /run/etcd --unsafe-no-fsync --log-level warn
	start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node_ip --service-cluster-ip-range $services \
		--tls-cert-file $cert --tls-private-key-file $key --client-ca-file $cert --authorization-mode RBAC \
		--kubelet-client-certificate $cert --kubelet-client-key $key --kubelet-preferred-address-types InternalIP \
		--service-account-issuer https://kubernetes.default.svc --service-account-key-file $cert --service-account-signing-key-file $key \
		--enable-admission-plugins OwnerReferencesPermissionEnforcement
	await kubectl get --raw /readyz
	start kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 --root-ca-file $cert \
		--service-account-private-key-file $key --flex-volume-plugin-dir /var/lib/volume-plugins
	start kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
}

runtime() {
	cat >/run/containerd.toml <<-END
		version = 2
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "localhost/pause:test"
		restrict_oom_score_adj = true
		disable_apparmor = true
		[plugins."io.containerd.grpc.v1.cri".cni]
		bin_dir = "/usr/lib/cni"
		conf_dir = "/run/cni"
	END
	start containerd --config /run/containerd.toml
	await test -S /run/containerd/containerd.sock
	for image in "$work"/images/*.tar; do ctr -n k8s.io images import "$image" >/dev/null; done
}

worker() {
	cat >/run/kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {x509: {clientCAFile: $cert}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		cgroupDriver: cgroupfs
		failCgroupV1: false
		failSwapOn: false
		protectKernelDefaults: true
		oomScoreAdj: 0
		maxOpenFiles: $(ulimit -Hn)
		volumePluginDir: /var/lib/volume-plugins
		resolvConf: ""
		imageGCHighThresholdPercent: 100
		evictionHard: {nodefs.available: 1Gi}
	END
	start kubelet --config /run/kubelet.yaml --kubeconfig $KUBECONFIG --node-ip $node_ip
	start kube-proxy --kubeconfig $KUBECONFIG --cluster-cidr $pods --oom-score-adj 0 --conntrack-max-per-core 0 \
		--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
	await kubectl wait --for condition=Ready node/node
	await kubectl get serviceaccount default
}

unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
private_mounts
shield_sysctls
network
credentials
runtime
control_plane
worker
echo "== the node was ready after $SECONDS s"
"$@"
