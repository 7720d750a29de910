# docker build -t fast-tts .                        for an NVIDIA GPU; it also runs on a CPU
# docker build -t fast-tts --build-arg TORCH=cpu .  for a CPU only, several GB smaller
ARG BASE=python:3.12-slim
FROM ${BASE}

# Triton compiles its launcher with gcc.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

# One of PyTorch's builds, such as cpu or cu126. The default is PyPI's, which has CUDA.
ARG TORCH=
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir torch torchaudio \
        ${TORCH:+--index-url https://download.pytorch.org/whl/$TORCH}
COPY pyproject.toml README.md LICENSE /opt/source/
COPY fast_tts /opt/source/fast_tts
RUN /opt/venv/bin/pip install --no-cache-dir "/opt/source[wyoming]"

# The home folder holds the models, the compiled kernels and the saved voices.
RUN useradd --uid 1000 --create-home --home-dir /data fast-tts
USER 1000
ENV HOME=/data PATH=/opt/venv/bin:$PATH
WORKDIR /data
VOLUME /data
EXPOSE 8000

# The first start downloads the model.
HEALTHCHECK --start-period=15m CMD ["python", "-m", "fast_tts.server.health"]
ENTRYPOINT ["fast-tts", "serve", "--host", "0.0.0.0"]
