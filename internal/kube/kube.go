// Package kube makes the few calls on Pods that sealbox needs. It leaves out
// client-go's clientset, whose start-up every `sealbox run` would pay for.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNotFound is wrapped by the error for a Pod that does not exist.
var ErrNotFound = errors.New("not found")

// Pods reaches the Pods of one namespace.
type Pods struct {
	Namespace string

	client *http.Client
	url    *url.URL
}

// Connect uses $KUBECONFIG, ~/.kube/config or this Pod's service account. An
// empty namespace means the one that they name.
func Connect(namespace string) (*Pods, error) {
	overrides := &clientcmd.ConfigOverrides{}
	overrides.Context.Namespace = namespace
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // they would write to the home folder
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: run in a Pod with a service account, or set KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the Kubernetes configuration: %w", err)
	}
	if namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	config.UserAgent = "sealbox"
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Pods{Namespace: namespace, client: client, url: server.JoinPath("api/v1/namespaces", namespace, "pods")}, nil
}

// Create returns the Pod as the cluster admitted it.
func (p *Pods) Create(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	body, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	return decode[corev1.Pod](p.call(ctx, http.MethodPost, "", nil, body))
}

// Get returns a Pod by its name.
func (p *Pods) Get(ctx context.Context, name string) (*corev1.Pod, error) {
	return decode[corev1.Pod](p.call(ctx, http.MethodGet, name, nil, nil))
}

// List returns the Pods that match a label selector and a field selector.
func (p *Pods) List(ctx context.Context, labels, fields string) ([]corev1.Pod, error) {
	query := url.Values{"labelSelector": {labels}, "fieldSelector": {fields}, "resourceVersion": {"0"}}
	list, err := decode[corev1.PodList](p.call(ctx, http.MethodGet, "", query, nil))
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Delete removes a Pod. One that is gone already is no error.
func (p *Pods) Delete(ctx context.Context, name string) error {
	_, err := decode[struct{}](p.call(ctx, http.MethodDelete, name, nil, nil))
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Log returns the beginning of what a Pod's container has printed.
func (p *Pods) Log(ctx context.Context, name string) (string, error) {
	body, err := p.call(ctx, http.MethodGet, name+"/log", url.Values{"limitBytes": {"2048"}}, nil)
	if err != nil {
		return "", err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	return string(text), err
}

// Await follows a Pod until reached says so, and returns it as it last was,
// even with an error. A Pod that is deleted first yields ErrNotFound.
func (p *Pods) Await(ctx context.Context, pod *corev1.Pod, reached func(*corev1.Pod) bool) (*corev1.Pod, error) {
	for !reached(pod) {
		if err := p.watch(ctx, &pod, reached); !errors.Is(err, errWatchEnded) {
			return pod, err
		}
		current, err := p.Get(ctx, pod.Name)
		if err != nil {
			return pod, err
		}
		pod = current
	}
	return pod, nil
}

// errWatchEnded is routine: an API server closes a watch whenever it likes.
var errWatchEnded = errors.New("the watch ended")

func (p *Pods) watch(ctx context.Context, pod **corev1.Pod, reached func(*corev1.Pod) bool) error {
	name := (*pod).Name
	// Without a resource version the first event is the Pod as it is now.
	body, err := p.call(ctx, http.MethodGet, "", url.Values{"watch": {"true"}, "fieldSelector": {"metadata.name=" + name}, "timeoutSeconds": {"10"}}, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object corev1.Pod
		}
		if events.Decode(&event) != nil || event.Type == "ERROR" {
			return errWatchEnded
		}
		*pod = &event.Object
		if reached(*pod) {
			return nil
		}
		if event.Type == "DELETED" {
			return fmt.Errorf("the Pod %s was deleted: %w", name, ErrNotFound)
		}
	}
}

func (p *Pods) call(ctx context.Context, method, path string, query url.Values, body []byte) (io.ReadCloser, error) {
	target := p.url.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := p.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("reaching Kubernetes: %w", err)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	status, err := decode[metav1.Status](response.Body, nil)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the Kubernetes API answered %s", response.Status)
	case status.Reason == metav1.StatusReasonNotFound:
		return nil, fmt.Errorf("%w in Kubernetes: %s", ErrNotFound, status.Message)
	}
	return nil, fmt.Errorf("the Kubernetes API refused: %s", status.Message)
}

func decode[T any](body io.ReadCloser, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	defer body.Close()
	value := new(T)
	if err := json.NewDecoder(body).Decode(value); err != nil {
		return nil, fmt.Errorf("reading the Kubernetes API's answer: %w", err)
	}
	return value, nil
}
