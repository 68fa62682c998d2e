# From the repository's root:
#   docker build -f k8s/Dockerfile --target cpu -t IMAGE .
#   docker build -f k8s/Dockerfile --target cuda -t IMAGE .

FROM python:3.14-slim AS installed
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# Without this file in its HOME, a Ray head asks the clouds' metadata addresses where it runs.
RUN useradd --uid 1000 --create-home mdctr \
 && echo '{}' > /home/mdctr/ray_bootstrap_config.yaml
COPY k8s/requirements.txt /opt/requirements.txt
RUN pip install --no-deps -r /opt/requirements.txt
RUN --mount=type=bind,target=/source,readwrite pip install --no-deps --no-build-isolation /source
WORKDIR /home/mdctr
CMD ["mdctr", "--help"]

# PyTorch's wheels bring the CUDA libraries, and the node brings the driver. GKE mounts it here.
FROM installed AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000:1000

# TorchRec requires FBGEMM's CUDA build, which cannot be imported without an NVIDIA driver.
FROM installed AS cpu
RUN pip install --force-reinstall --no-deps \
    "$(sed -n 's/^fbgemm-gpu==/fbgemm-gpu-cpu==/p' /opt/requirements.txt)" \
 && python -c "import torchrec"
USER 1000:1000
