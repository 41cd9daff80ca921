# `make dist` builds the binaries. They are static, so the image needs nothing else.
FROM scratch
COPY dist/hostgate /hostgate
COPY dist/hostgate-linux-amd64 dist/hostgate-linux-arm64 /agents/
ENV HOSTGATE_AGENT_DIR=/agents
USER 65532:65532
ENTRYPOINT ["/hostgate"]
