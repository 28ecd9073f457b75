"""The server leaves no upload behind, and the page loses no recording and keeps true times."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect
from support.numbered_clips import write_numbered_clip
from support.servers import restore_sighup, run_test_server

READ_FRAME_NUMBER = """async () => {
    const video = document.querySelector("video");
    while (video.seeking) await new Promise((resolve) => setTimeout(resolve, 20));
    const canvas = new OffscreenCanvas(128, 64), context = canvas.getContext("2d");
    context.drawImage(video, 0, 0);
    const isSet = (bit) => context.getImageData(16 * bit + 8, 16, 1, 1).data[0] > 128;
    return [0, 1, 2, 3, 4, 5, 6, 7].reduce((sum, bit) => sum + (isSet(bit) << bit), 0);
}"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize("signal_name", ["SIGHUP", "SIGKILL"])
def test_uploads_are_deleted_on_sighup_or_at_startup_after_sigkill(
    analyzer, tmp_path, monkeypatch, signal_name
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    args = [sys.executable, "-m", "mien", "serve", "--port", "0"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        args, env=environment, stdout=subprocess.PIPE, text=True, preexec_fn=restore_sighup
    ) as process:
        url = process.stdout.readline().split()[-1]
        httpx.post(
            f"{url}api/jobs", content=b"face", trust_env=False, timeout=60
        ).raise_for_status()
        with run_test_server(analyzer):
            assert len(list(tmp_path.iterdir())) == 2
        process.send_signal(signal.Signals[signal_name])
    if signal_name == "SIGKILL":
        with run_test_server(analyzer):
            pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("start_s", "audio_start_s"), [(1.6, 0), (5, None), (6.6, 5)])
def test_page_seeks_its_player_to_the_frame_of_the_table(
    page, client, analyzer, tmp_path, start_s, audio_start_s
):
    path = write_numbered_clip(tmp_path / "a.mp4", start_s=start_s, audio_start_s=audio_start_s)
    time_s = list(analyzer.analyze(path))[30].time_s
    page.goto(client.url)
    expect(page.locator("#choose")).to_be_enabled(timeout=60_000)
    page.set_input_files("#file", path)
    expect(page.locator("#status")).to_contain_text("in 60 frames", timeout=60_000)
    expect(page.locator("video[data-origin]")).to_be_attached(timeout=60_000)
    page.locator("#seek").evaluate(
        "(seek, time_s) => { seek.value = time_s; seek.dispatchEvent(new Event('input')); }",
        time_s + 0.01,
    )
    assert page.evaluate(READ_FRAME_NUMBER) == 30


def test_page_asks_before_it_deletes_a_camera_recording(page, client):
    def dismiss_dialog(dialog):
        dialog_types.append(dialog.type)
        dialog.dismiss()

    dialog_types = []
    page.on("dialog", dismiss_dialog)
    page.goto(client.url)
    page.locator("#camera").click()
    expect(page.locator("#status")).to_contain_text(re.compile("Live: [1-9]"), timeout=60_000)
    page.locator("#stop").click()
    expect(page.locator("#downloads")).to_be_visible(timeout=60_000)
    page.locator("#camera").click()
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    assert dialog_types == ["confirm", "beforeunload"]
    link = page.get_by_role("link", name="CSV").get_attribute("href")
    assert "no_face" in client.get(link).text
