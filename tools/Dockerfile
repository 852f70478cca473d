# From the checkout:  docker build -f tools/Dockerfile -t IMAGE .
FROM python:3.12-slim

# `tpu` or `cuda`, and any others, as in `tpu,hf`.
ARG EXTRA=tpu

# `--build-arg VLLM=yes` adds vLLM for TPUs. It pins a JAX of its own, so it gets an environment
# of its own, and only its program goes on the PATH.
ARG VLLM=no
RUN if [ "$VLLM" != no ]; then \
      python -m venv /opt/vllm && \
      /opt/vllm/bin/pip install --no-cache-dir vllm-tpu==0.32.0 && \
      ln -s /opt/vllm/bin/vllm /usr/local/bin/vllm; \
    fi

COPY . /opt/crossvqa
RUN pip install --no-cache-dir --constraint /opt/crossvqa/requirements.txt "/opt/crossvqa[$EXTRA]"

WORKDIR /job
CMD ["crossvqa", "--help"]
