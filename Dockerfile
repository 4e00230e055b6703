ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
COPY requirements.txt /opt/requirements/
RUN python3 -m venv /opt/venv \
 && pip install --quiet -r /opt/requirements/requirements.txt \
 && useradd --uid 1000 --non-unique --no-create-home --home-dir /tmp scanjudge \
 && install -d -m 1777 /output \
 && install -d /input

FROM base AS package
COPY pyproject.toml README.md LICENSE NOTICE /source/
COPY evaluation /source/evaluation
RUN pip wheel --quiet --no-deps --wheel-dir /wheel /source

# The task files decide whether torch goes in.
FROM package AS plan
RUN pip install --quiet --no-deps /wheel/*.whl
COPY ground-truth /challenge
RUN python -m scanjudge.organiser.image plan /challenge /plan

FROM base AS libraries
COPY requirements-ct.txt /opt/requirements/
COPY --from=plan /plan/extras /opt/requirements/
RUN if grep -qx ct /opt/requirements/extras; then pip install --quiet -r /opt/requirements/requirements-ct.txt; fi

FROM libraries AS runtime
# Kernels are compiled now, for any x86-64 CPU, and only read at run time.
ENV NUMBA_CPU_NAME=generic HF_HOME=/opt/app/models SCANJUDGE_HOME=/opt/app/models SCANJUDGE_WEIGHTS=/opt/app/weights
COPY --from=package /wheel /opt/requirements/
RUN pip install --quiet --no-deps /opt/requirements/*.whl \
 && python -m scanjudge.organiser.image compile \
 && find /opt/venv -name '*.nb[ic]' -exec chmod a+r {} +

# Weights are fetched here, and nowhere later. The scans exist in this stage and the next only.
FROM runtime AS prepared
COPY weights /opt/app/weights
COPY ground-truth /challenge
RUN python -m scanjudge.organiser.image stage /challenge /opt/app/ground-truth \
 && scanjudge prepare --ground-truth /opt/app/ground-truth \
 && chmod -R a+rX /opt/app

FROM prepared AS shipped
# What the image keeps of the ground truth: all, features (no CT scans) or settings (task files only).
ARG GROUND_TRUTH=all
ARG PLATFORM=files
RUN python -m scanjudge.organiser.image ship /opt/app/ground-truth "$GROUND_TRUTH" "$PLATFORM" /opt/app \
 && cat /opt/app/contents.txt

FROM runtime
COPY --from=shipped /opt/app /opt/app
ARG PLATFORM=files
ENV SCANJUDGE_PLATFORM=$PLATFORM SCANJUDGE_OFFLINE=1 HF_HUB_OFFLINE=1 HOME=/tmp USER=scanjudge \
    NUMBA_CACHE_LOCATOR_CLASSES=scanjudge.metrics.compiled.ReadOnlyLocator
USER 1000:1000
WORKDIR /opt/app
ENTRYPOINT ["scanjudge"]
