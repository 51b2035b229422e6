# A data-science environment. docs/environments.md says how to use it.
FROM python:3.12-slim-bookworm

# Fonts give Chinese, Japanese and Korean text its glyphs in figures.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends fonts-dejavu-core fonts-noto-cjk libgomp1 tzdata \
 && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /tmp/requirements.txt
# A box's root is read-only, so bytecode that is not compiled here never is,
# and the base image ships the standard library without it.
RUN pip install --no-cache-dir --requirement /tmp/requirements.txt \
 && rm /tmp/requirements.txt \
 && python -m compileall -q -j 0 -x 'site-packages|/tests?/' /usr/local/lib/python3.12
