# From the repository's root:
#   docker build -f k8s/Dockerfile --target cpu -t IMAGE .
#   docker build -f k8s/Dockerfile --target cuda -t IMAGE .

FROM python:3.11-slim AS installed
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Without this file in its HOME, a Ray head asks the clouds' metadata addresses where it runs.
RUN useradd --uid 1000 --create-home mdctr \
 && echo '{}' > /home/mdctr/ray_bootstrap_config.yaml
RUN --mount=type=bind,target=/source,readwrite pip install /source
WORKDIR /home/mdctr
CMD ["mdctr", "--help"]

# PyTorch's wheels bring the CUDA libraries, and the node brings the driver.
FROM installed AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000

# TorchRec requires FBGEMM's CUDA build, which cannot be imported without an NVIDIA driver.
FROM installed AS cpu
RUN pip install --force-reinstall --no-deps fbgemm-gpu-cpu==1.8.0 \
 && python -c "import torchrec"
USER 1000:1000
