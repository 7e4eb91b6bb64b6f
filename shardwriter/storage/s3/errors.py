"""S3's failures, in words that name the cause and the remedy."""

from typing import Any

from shardwriter.storage.object_store.retry import TRANSIENT_STATUSES, ObjectStoreError, object_store_error

_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "InternalError", "BadDigest", "ConditionalRequestConflict"}
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_REGION_CODES = {"PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
_EXPIRED = (
    "Your AWS credentials have expired. Renew them (aws sso login, or a new AWS_SESSION_TOKEN) and run again. "
    "A role's credentials are renewed automatically."
)
_UNSIGNED = (
    "The request was not signed, since no AWS credentials were found or AWS_NO_SIGN_REQUEST is set, and this is not "
    "public. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the machine a role."
)


def refused(error: Any, place: str, *, signed: bool) -> ObjectStoreError:
    """Turn a refusal into an error of ours. `error` is botocore's ClientError."""
    answer, details = error.response.get("ResponseMetadata", {}), error.response.get("Error", {})
    status, code = answer.get("HTTPStatusCode", 0), str(details.get("Code") or "")
    said = str(details.get("Message") or "").rstrip(".")
    transient = status in TRANSIENT_STATUSES or code in _TRANSIENT_CODES
    is_expired, is_denied = code in _EXPIRED_CODES, status in (401, 403)
    if transient:
        remedy = "Run again later."
    elif code == "NoSuchBucket":
        remedy = "Check the bucket's name and AWS_ENDPOINT_URL, or create the bucket."
    elif is_expired:
        remedy = _EXPIRED
    elif code in _REGION_CODES or status == 301:
        region = details.get("Region") or answer.get("HTTPHeaders", {}).get("x-amz-bucket-region")
        remedy = f"The bucket is in another region. Set AWS_REGION to {region or 'that region'}."
    elif code == "RequestTimeTooSkewed":
        remedy = "This machine's clock is more than 15 minutes off. Set the clock, for example by turning NTP on."
    elif code.startswith("KMS.") or "kms:" in said:
        remedy = "The bucket's KMS key must be enabled, and allow you kms:Decrypt and kms:GenerateDataKey."
    elif is_denied and not signed:
        remedy = _UNSIGNED
    elif is_denied:
        remedy = (
            "Check your AWS credentials, and that their policy allows this request. "
            "For a requester-pays bucket, set AWS_REQUEST_PAYER=requester."
        )
    else:
        remedy = "Check the address, AWS_ENDPOINT_URL and AWS_REGION."
    who = "STS" if error.operation_name.startswith("AssumeRole") else "S3"
    absent = status == 404 and code != "NoSuchBucket"
    message = f"{place}: {who} answered {status} {code} ({said}). {remedy}"
    return object_store_error(
        message, status, transient=transient, absent=absent, needs_credentials=is_expired or (is_denied and not signed)
    )


def unanswered(error: Exception, place: str) -> ObjectStoreError:
    from botocore import exceptions

    # botocore raises a RuntimeError when the credentials that it has just renewed are expired too.
    if isinstance(error, RuntimeError | exceptions.SSOError | exceptions.TokenRetrievalError):
        is_expired = "expired" in str(error)
        advice = _EXPIRED if is_expired else "Check your AWS settings."
        return object_store_error(f"{place}: {str(error).rstrip('.')}. {advice}", needs_credentials=is_expired)
    in_transit = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    if isinstance(error, exceptions.BotoCoreError) and not isinstance(error, in_transit):
        return object_store_error(f"{place}: {error}. Check the address and your AWS settings.")
    problem = f"no whole answer came ({str(error) or 'the time ran out'})"
    return object_store_error(
        f"{place}: {problem}. Check the network and AWS_ENDPOINT_URL, and run again.", transient=True
    )
