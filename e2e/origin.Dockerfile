# The sample backend of the demo and the tests.
FROM scratch
COPY origin /origin
USER 65532:65532
ENTRYPOINT ["/origin"]
