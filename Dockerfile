# `make dist` builds the binary. It is static, so the image needs nothing else.
FROM scratch
COPY dist/hostgate /hostgate
USER 65532:65532
ENTRYPOINT ["/hostgate"]
