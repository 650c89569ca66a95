FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv --without-pip /opt/corral \
 && python -m pip --python /opt/corral/bin/python install \
      --no-cache-dir --only-binary :all: --constraint constraints.txt '.[ldap,postgres]'

FROM python:3.11-slim
COPY --from=build /opt/corral /opt/corral
ENV PATH=/opt/corral/bin:$PATH
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 9080 9089
ENTRYPOINT ["corral"]
CMD ["--help"]
