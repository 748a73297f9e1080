ARG PYTHON_VERSION=3.13

FROM python:${PYTHON_VERSION}-slim AS build
WORKDIR /src
# The dependencies have a layer of their own, which a change to the code does not rebuild.
COPY requirements-image.txt .
RUN python -m venv --without-pip /opt/venv
RUN python -m pip --python /opt/venv/bin/python install --no-deps --only-binary :all: -r requirements-image.txt
COPY . .
RUN python -m pip --python /opt/venv/bin/python install --no-deps .
RUN python -m pip --python /opt/venv/bin/python check

FROM python:${PYTHON_VERSION}-slim
# The base image ships no bytecode, and on a read-only file system every start would compile anew.
RUN python -m compileall -q -x '/(site-packages|test|tests)/' /usr/local/lib/python3.*
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
# By default glibc spreads threads over many heaps, which large, short-lived buffers fragment.
ENV MALLOC_ARENA_MAX=1
ENV MALLOC_MMAP_THRESHOLD_=32768
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["daemonsetjob"]
CMD ["controller"]
