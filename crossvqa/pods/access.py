"""Whether a pod's hosts may download a job's models. They have no token unless given one."""

import logging
from collections.abc import Iterable

from crossvqa.errors import InputError, spell_argument
from crossvqa.runtime import paths

_log = logging.getLogger(__name__)


def check_token_file(file: str) -> None:
    """Refuses anything but a bucket's file, and does not repeat it, since it may be the token."""
    if not paths.is_remote(file):
        raise InputError(
            f"{spell_argument('hf_token_file')} takes the gs:// URL of a file that holds the token"
        )


def check_downloads(names: Iterable[str], token_file: str | None) -> None:
    """Asks the hub for each model as a host would, and so without this machine's own token."""
    import huggingface_hub
    from huggingface_hub import errors

    token: str | bool = False
    if token_file:
        try:
            token = paths.read_text(paths.as_path(token_file)).strip()
        except FileNotFoundError:
            raise InputError(f"{token_file}: no such file") from None
        except Exception as error:  # It may be that only the pod's account can read it.
            _log.warning("cannot read %s to try its token: %s", token_file, type(error).__name__)
            return
        if len(token.split()) != 1:
            raise InputError(f"{token_file}: must hold a Hugging Face token, and nothing else")
    for name in names:
        try:
            url = huggingface_hub.hf_hub_url(name, "config.json")
            huggingface_hub.get_hf_file_metadata(url, token=token)
        except errors.RepositoryNotFoundError as error:  # As a gated one's is too.
            is_gated = isinstance(error, errors.GatedRepoError)
            raise InputError(_explain(name, is_gated, token_file)) from error
        except Exception as error:  # The pod may reach the hub, though this machine does not.
            _log.warning("cannot ask the hub for %s: %s", name, type(error).__name__)


def _explain(name: str, is_gated: bool, token_file: str | None) -> str:
    fault = f"{name} is private, or the hub has no such model"
    if is_gated:
        fault = f"{name} is gated, so its terms must be accepted at https://huggingface.co/{name}"
    if token_file:
        return f"{fault}. The token in {token_file} does not open it"
    return (
        f"{fault}. The pod is never sent your token: put one that can only read in a private "
        f"bucket, and give {spell_argument('hf_token_file', 'gs://BUCKET/FILE')}"
    )
