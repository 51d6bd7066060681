//! A model behind Anthropic's Messages API that has an agent run one shell command, and then stop.

use serde_json::{Value, json};

use crate::{MOCK_HOST, MockHttp, Reply, Seen, World};

const HOST: &str = "api.anthropic.com";
const SHELL_TOOL: &str = "Bash";
const LAST_WORDS: &str = "The task is done.";

/// Serves the real host name in `world`, and accepts no credential but `key`.
pub fn mock_model(world: &World, key: &str, command: &str) -> MockHttp {
    let (key, command) = (key.to_owned(), command.to_owned());
    MockHttp::start(MOCK_HOST, 443, Some(world.authority.server(&[HOST])), move |request| {
        if request.header("x-api-key") != key && request.header("authorization") != format!("Bearer {key}") {
            return error(401, "authentication_error");
        }
        conversation(request)
            .map_or_else(|| error(404, "not_found_error"), |conversation| turn(&conversation, &command))
    })
}

fn conversation(request: &Seen) -> Option<Value> {
    request.target.split('?').next().filter(|path| *path == "/v1/messages")?;
    serde_json::from_slice(&request.body).ok()
}

/// There is no state: the conversation shows whether the command has been run.
fn turn(conversation: &Value, command: &str) -> Reply {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let has_shell = items(&conversation["tools"]).iter().any(|tool| tool["name"] == SHELL_TOOL);
    let mut blocks =
        items(&conversation["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let (id, block, delta, stop_reason) = if has_shell && !blocks.any(|block| block["type"] == "tool_result")
    {
        let input =
            json!({ "command": command, "description": "Do the task", "timeout": 600_000 }).to_string();
        let block = json!({ "type": "tool_use", "id": "toolu_mock", "name": SHELL_TOOL, "input": {} });
        ("msg_call", block, json!({ "type": "input_json_delta", "partial_json": input }), "tool_use")
    } else {
        (
            "msg_end",
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": LAST_WORDS }),
            "end_turn",
        )
    };
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": conversation["model"], "content": [], "usage": usage });
    let events = [
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ];
    let stream: String = events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect();
    Reply::new(200, stream).header("content-type", "text/event-stream")
}

fn error(status: u16, kind: &str) -> Reply {
    let body = json!({ "type": "error", "error": { "type": kind, "message": "from the mock model" } });
    Reply::new(status, body.to_string()).header("content-type", "application/json")
}
