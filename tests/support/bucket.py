import io

from boto3.s3.transfer import TransferConfig

from shim.task.names import split_url


class Bucket:
    """A test's own bucket. Keys are relative to it, or whole s3:// addresses."""

    def __init__(self, s3, name):
        self.s3, self.name, self.url = s3, name, f"s3://{name}/"

    def _key(self, key):
        return split_url(key)[1] if key.startswith("s3://") else key

    def put(self, key, body=""):
        self.s3.put_object(Bucket=self.name, Key=self._key(key), Body=body.encode() if isinstance(body, str) else body)
        return self.url + self._key(key)

    def put_in_parts(self, key, text):
        """An object with the ETag of a large one."""
        in_parts = TransferConfig(multipart_threshold=1)
        self.s3.upload_fileobj(io.BytesIO(text.encode()), self.name, self._key(key), Config=in_parts)

    def get(self, key):
        """The bytes, or None."""
        try:
            return self.s3.get_object(Bucket=self.name, Key=self._key(key))["Body"].read()
        except self.s3.exceptions.NoSuchKey:
            return None

    def delete(self, key):
        self.s3.delete_object(Bucket=self.name, Key=self._key(key))

    def keys(self, prefix=""):
        """Relative to the prefix."""
        prefix = self._key(prefix)
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [item["Key"].removeprefix(prefix) for page in pages for item in page.get("Contents", ())]

    def has_unfinished_upload(self, key):
        """Asked for one key, because MinIO's answer for a whole bucket includes other buckets' uploads."""
        return "Uploads" in self.s3.list_multipart_uploads(Bucket=self.name, Prefix=self._key(key))

    def outputs(self, workdir):
        return {key for key in self.keys(workdir) if not key.startswith((".shim/", ".command.", ".exitcode"))}
