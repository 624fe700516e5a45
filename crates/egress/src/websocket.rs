//! Redacts secrets from the messages that a WebSocket server sends.

use std::io;

use stockade_scan::Redactor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::paced::Paced;

const FINAL: u8 = 0x80;
const RESERVED_BITS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;
const LONGEST_CONTROL: u64 = 125;
/// A longer frame is passed on as several, so that none is held whole.
const PIECE: u64 = 32 * 1024;

/// Copies frames until the server closes. A secret is found even when it spans fragments.
pub(crate) async fn copy_redacted(
    server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    redactor: Redactor,
) -> io::Result<()> {
    let mut server = BufReader::new(server);
    let mut message = Paced::new(redactor.clone());
    while let Ok(first) = server.read_u8().await {
        let mut left = read_length(&mut server).await?;
        if first & RESERVED_BITS != 0 || (first & CONTROL != 0 && left > LONGEST_CONTROL) {
            return Err(io::Error::other(
                "a WebSocket frame that cannot be inspected",
            ));
        }
        if first & CONTROL != 0 {
            let payload = redactor
                .clone()
                .redact(&read_piece(&mut server, &mut left).await?);
            write_frame(&mut client, first, &payload).await?;
            continue;
        }
        let mut opcode = first & !FINAL;
        loop {
            let mut payload = message.push(&read_piece(&mut server, &mut left).await?);
            if left == 0 && first & FINAL != 0 {
                payload.extend(message.finish());
                opcode |= FINAL;
            }
            write_frame(&mut client, opcode, &payload).await?;
            if left == 0 {
                break;
            }
            opcode = 0; // a continuation
        }
    }
    client.shutdown().await
}

async fn read_length(server: &mut (impl AsyncRead + Unpin)) -> io::Result<u64> {
    match server.read_u8().await? {
        length if length & MASKED != 0 => Err(io::Error::other("a masked frame from a server")),
        126 => server.read_u16().await.map(u64::from),
        127 => server.read_u64().await,
        length => Ok(length.into()),
    }
}

async fn read_piece(server: &mut (impl AsyncRead + Unpin), left: &mut u64) -> io::Result<Vec<u8>> {
    let mut piece = vec![0; (*left).min(PIECE) as usize];
    server.read_exact(&mut piece).await?;
    *left -= piece.len() as u64;
    Ok(piece)
}

async fn write_frame(
    client: &mut (impl AsyncWrite + Unpin),
    first: u8,
    payload: &[u8],
) -> io::Result<()> {
    let mut frame = vec![first];
    match u16::try_from(payload.len()) {
        Ok(length @ ..126) => frame.push(length as u8),
        Ok(length) => frame.extend([126].into_iter().chain(length.to_be_bytes())),
        Err(_) => frame.extend(
            [127]
                .into_iter()
                .chain((payload.len() as u64).to_be_bytes()),
        ),
    }
    frame.extend(payload);
    client.write_all(&frame).await?;
    client.flush().await
}
