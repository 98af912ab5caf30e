"""What a failed S3 request means.

obstore's own text quotes the server's whole answer, which can hold the session token, so none of it is passed on
but the error's code and message.
"""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

_BAD_KEYS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"}
_WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
_NETWORK_CAUSES = {
    "TimedOut|timed out|Timeout": "timed out",
    "ConnectionRefused": "the connection was refused",
    "InvalidCertificate": "its TLS certificate is not trusted; set `verify` in the connection to your CA's file",
    "dns error": "its name does not resolve",
    "ConnectionReset|BrokenPipe|IncompleteMessage|IncompleteBody|UnexpectedEof": "the connection was cut",
}


class Failure(NamedTuple):
    #: The HTTP status, or 0 if there was none.
    status: int
    code: str
    message: str
    #: The multipart upload that the request was part of.
    upload_id: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        text = str(error)
        return cls._parse(text)._replace(upload_id=unquote(_first(r"[?&]uploadId=([\w.~%*-]+)", text)))

    @classmethod
    def _parse(cls, text: str) -> Failure:
        # A DAG may be called Timeout, so words are looked for outside paths and URLs.
        words = re.sub(r"(?<!\S)\S*/\S*", "…", text)
        if "BareRedirect" in words:
            return cls(301, "PermanentRedirect", "the bucket is in another region")
        if "NotPartial" in words:
            return cls(200, "NotPartial", "the server ignored the range")
        if one_key := re.search(r"DeleteObjects request failed for key .*: (.*) \(code: (\w+)\)", text):
            return cls(200, one_key[2], one_key[1])
        status = _first(r"status(?: code)?: (\d{3})", text)
        code = _first(r"<Code>([\w.]+)</Code>", text)
        if status or code:
            return cls(int(status or 500), code, _first(r"<Message>([^<]{1,400})", text).rstrip("."))
        causes = (cause for pattern, cause in _NETWORK_CAUSES.items() if re.search(pattern, words))
        return cls(0, "", next(causes, words.partition("\n")[0][:300]))

    @property
    def timed_out(self) -> bool:
        return self.message == "timed out"

    @property
    def transient(self) -> bool:
        return self.status in (0, 408, 429) or (self.status >= 500 and self.status != 501)

    @property
    def missing_object(self) -> bool:
        return self.status == 404 and self.code in ("NoSuchKey", "")

    @property
    def range_not_served(self) -> bool:
        return self.status == 416 or self.code == "NotPartial"

    @property
    def denied(self) -> bool:
        return self.status in (401, 403) or self.code in _BAD_KEYS or self.code == "AccessDenied"

    @property
    def maybe_wrong_region(self) -> bool:
        # The answer to HEAD has no body, and so no code.
        return self.code in _WRONG_REGION or (self.status == 400 and not self.code)

    def explain(self, bucket: str, endpoint: str, identity: str) -> str:
        answer = ": ".join(filter(None, (self.code or (f"HTTP {self.status}" if self.status else ""), self.message)))
        if self.code == "NoSuchBucket":
            return f"the bucket {bucket!r} does not exist at {endpoint}. Create it, or correct the location."
        if self.code in _BAD_KEYS:
            return f"access was denied, as the keys of {identity} are wrong or expired ({answer}). Replace them."
        if self.denied:
            return (
                f"access was denied to {identity} ({answer}). Allow it s3:GetObject, s3:PutObject, s3:DeleteObject, "
                "s3:AbortMultipartUpload and s3:ListBucket there, and the use of the KMS key if there is one."
            )
        if self.code in _WRONG_REGION:
            return f"the bucket is in another region ({answer}). Set region_name in the Airflow connection."
        if self.timed_out:
            return f"{endpoint} timed out. Check the network, or raise timeout or upload_timeout in storage_options."
        if self.transient:
            return f"{endpoint} kept failing ({answer}). Check the service and the network, then try again."
        return f"{endpoint} refused the request ({answer}). Check the connection and storage_options."


def _first(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else ""
