FROM python:3.13-slim
COPY daemonsetjob_library-*.whl /wheel/
RUN python -m pip install --no-cache-dir /wheel/*.whl
WORKDIR /app
COPY website.py .
