# From the repository's root: docker build -f deploy/Dockerfile -t gavel .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/gavel ./cmd/gavel && mkdir /out/data

FROM scratch
COPY --from=build /out/gavel /usr/local/bin/gavel
# Docker gives a new volume the owner of the directory that it covers.
COPY --from=build --chown=65532:65532 /out/data /var/lib/gavel
COPY --from=build --chown=65532:65532 /out/data /etc/gavel
USER 65532:65532
ENV GAVEL_DATA_DIR=/var/lib/gavel
EXPOSE 7600 7601 7602 7602/udp
ENTRYPOINT ["/usr/local/bin/gavel"]
CMD ["--help"]
