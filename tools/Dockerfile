# From the checkout:  docker build -f tools/Dockerfile -t IMAGE .
FROM python:3.12-slim

# `tpu` or `cuda`, and any others, as in `tpu,hf`.
ARG EXTRA=tpu

COPY . /opt/crossvqa
RUN pip install --no-cache-dir --constraint /opt/crossvqa/requirements.txt "/opt/crossvqa[$EXTRA]"

WORKDIR /job
CMD ["crossvqa", "--help"]
