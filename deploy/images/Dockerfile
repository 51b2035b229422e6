# The two images of a cluster. From the top of the checkout:
#
#   docker build -f deploy/images/Dockerfile --target server -t REGISTRY/sealbox:TAG .
#   docker build -f deploy/images/Dockerfile --target box -t REGISTRY/sealbox-box:TAG .

# Any Debian-like image with Python 3.10 or later, and the packages that guests are to have.
ARG PYTHON_IMAGE=python:3.13-slim

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY client client
COPY receipt receipt
COPY internal internal
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -o /sealbox \
    -ldflags "-s -w -X github.com/sealbox-dev/sealbox/internal/cli.Version=$VERSION" ./cmd/sealbox

FROM $PYTHON_IMAGE AS box
USER 0
# Bytecode that is not in the image would be compiled again in every Pod.
RUN mkdir -p /workspace /home/sandbox /run/sealbox \
    && rm -rf /var/log/* \
    && ln -sfT /workspace /home/user \
    && python3 -c 'import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2)'
COPY --from=build /sealbox /usr/local/bin/sealbox

FROM scratch AS server
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /sealbox /usr/local/bin/sealbox
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/sealbox"]
CMD ["serve"]
