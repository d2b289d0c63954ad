ARG GO_IMAGE=golang:1.26.7
FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY catalog catalog
COPY cmd cmd
COPY expose expose
COPY snapshot snapshot
COPY translate translate
COPY internal internal
COPY e2e/demo/app app
COPY e2e/demo/grpcapp grpcapp
RUN CGO_ENABLED=0 go build -tags grpcnotrace -trimpath -ldflags='-s -w' -o /out/ ./cmd/xds ./app ./grpcapp

FROM scratch AS demo-app
COPY --from=build /out/app /out/grpcapp /
USER 65532:65532
ENTRYPOINT ["/app"]

FROM scratch AS xds
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/xds /usr/local/bin/xds
USER 65532:65532
HEALTHCHECK --interval=2s --retries=30 CMD ["xds", "ready"]
ENTRYPOINT ["xds"]
CMD ["serve"]
