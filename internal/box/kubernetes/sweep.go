package kubernetes

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/internal/kube"
)

const sweepInterval = 15 * time.Second

// sweepUntil deletes the box Pods that a dead server left. It need not know
// whose a Pod is: one that runs without a server exits by itself.
func sweepUntil(ctx context.Context, pods *kube.Pods) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := sweep(ctx, pods); err != nil && ctx.Err() == nil {
			slog.Warn("cannot collect orphaned box Pods", "error", err)
		}
	}
}

func sweep(ctx context.Context, pods *kube.Pods) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	idle, err := pods.List(ctx, labelName+"="+labelValue, "status.phase!="+string(corev1.PodRunning))
	for _, pod := range idle {
		if err == nil && orphaned(&pod, time.Now()) {
			err = pods.Delete(ctx, pod.Name)
		}
	}
	return err
}

// orphaned is true of a Pod that a live server would have deleted by now.
func orphaned(pod *corev1.Pod, now time.Time) bool {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodRunning {
		return false
	}
	if ended := container(pod).State.Terminated; ended != nil {
		return now.Sub(ended.FinishedAt.Time) > apiTimeout // its server may still want to read why it ended
	}
	return now.Sub(pod.CreationTimestamp.Time) > startTimeout
}
