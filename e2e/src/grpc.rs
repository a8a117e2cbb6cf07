//! A gRPC service of text messages in all four shapes, and its client, both on tonic.

use std::error::Error;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Incoming;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Request, Response, Status, Streaming};
use tower::service_fn;
use tower::util::BoxService;

use crate::client::{Client, Sender};

pub type Grpc = tonic::client::Grpc<
    BoxService<http::Request<tonic::body::Body>, http::Response<Incoming>, Box<dyn Error + Send + Sync>>,
>;

#[derive(Clone, Copy)]
pub struct Text;

/// `/Echo/Split` and `/Echo/Join` go by spaces, and the first fails at the word "fail". Any other method echoes.
pub async fn serve(request: http::Request<Incoming>) -> http::Response<tonic::body::Body> {
    let mut grpc = tonic::server::Grpc::new(Text);
    match request.uri().path() {
        "/Echo/Unary" => {
            grpc.unary(service_fn(async |call: Request<String>| Ok(Response::new(call.into_inner()))), request).await
        }
        "/Echo/Split" => {
            let split = async |call: Request<String>| {
                let word = |word: &str| {
                    if word == "fail" { Err(Status::data_loss("on purpose")) } else { Ok(word.to_owned()) }
                };
                Ok(Response::new(stream::iter(call.get_ref().split(' ').map(word).collect::<Vec<_>>())))
            };
            grpc.server_streaming(service_fn(split), request).await
        }
        "/Echo/Join" => {
            let join = async |call: Request<Streaming<String>>| {
                Ok(Response::new(call.into_inner().try_collect::<Vec<_>>().await?.join(" ")))
            };
            grpc.client_streaming(service_fn(join), request).await
        }
        _ => {
            grpc.streaming(
                service_fn(async |call: Request<Streaming<String>>| Ok(Response::new(call.into_inner().boxed()))),
                request,
            )
            .await
        }
    }
}

/// `client` must speak HTTP/2.
pub fn over(client: Client) -> Grpc {
    let Sender::Http2(sender) = client.sender else { panic!("gRPC needs HTTP/2") };
    let send = service_fn(move |request: http::Request<tonic::body::Body>| {
        use http_body_util::BodyExt;
        let response = sender.clone().send_request(request.map(|body| body.map_err(Into::into).boxed_unsync()));
        async { Ok(response.await?) }
    });
    tonic::client::Grpc::with_origin(
        BoxService::new(send),
        format!("http://{}", client.host).parse().expect("a valid host"),
    )
}

/// A call that streams both ways, held open.
pub struct Conversation {
    say: tokio::sync::mpsc::Sender<String>,
    hear: Streaming<String>,
}

impl Conversation {
    pub async fn open(grpc: &mut Grpc) -> Self {
        let (say, mut said) = tokio::sync::mpsc::channel(1);
        let messages = Request::new(stream::poll_fn(move |cx| said.poll_recv(cx)));
        let call = grpc.streaming(messages, http::uri::PathAndQuery::from_static("/Echo/Chat"), Text).await;
        Self { say, hear: call.expect("the call opens").into_inner() }
    }

    pub async fn echo(&mut self, text: &str) -> Result<Option<String>, Status> {
        let _ = self.say.send(text.to_owned()).await;
        self.hear.message().await
    }
}

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(Some(String::from_utf8_lossy(&bytes.copy_to_bytes(bytes.remaining())).into_owned()))
    }
}
